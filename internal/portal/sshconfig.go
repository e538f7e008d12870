package portal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/internal/printable"
)

const (
	defaultHostName = "postern"
	socksPort       = 1080
)

// An sshConfig is the JSON that ssh-config prints.
type sshConfig struct {
	Config     string   `json:"config"`
	KnownHosts []string `json:"knownHosts"`
}

var (
	hostAlias = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)
	// ssh expands some characters in its configuration even inside quotes, so a value that has others than these is left out.
	plainValue = regexp.MustCompile(`^[A-Za-z0-9._:/@+\[\]-]+$`)
)

func (v *visit) runSSHConfig(_ context.Context, c call) (reply, error) {
	alias := cmp.Or(c.argument, defaultHostName)
	if !hostAlias.MatchString(alias) {
		return reply{}, errors.New("the NAME of the Host may have only letters, digits and . _ -")
	}
	return v.inTurn(func() (reply, error) {
		config, err := v.sshConfig(alias, v.listing())
		answer := reply{text: config.Config, json: encode(config)}
		if c.knownHosts {
			answer.text = strings.Join(config.KnownHosts, "\n") + "\n"
		}
		return answer, err
	})
}

// sshConfig returns a block for ~/.ssh/config. It forwards what may be asked for too, so that it need not change after an approval.
func (v *visit) sshConfig(alias string, l listing.Listing) (config sshConfig, err error) {
	addr, hostKeys := v.Gateway()
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		host, port = addr, "22"
	}
	if !plainValue.MatchString(host + port) {
		return config, fmt.Errorf("the gateway's address %q cannot be written in an ssh configuration (see --public-address)", addr)
	}
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	line("# Add this to ~/.ssh/config, and start the forwards with: ssh %s", alias)
	if v.whoami().SignedIn && v.signInPorts() != nil {
		line("# Once your sign-in has ended, run ssh %s@%s instead, and open http://localhost:%d.", access.Me, alias, v.signInPorts()[0])
	}
	line("# The gateway's keys, for ~/.ssh/known_hosts (ssh-config --known-hosts prints only these):")
	for _, key := range hostKeys {
		known := knownhosts.Line([]string{net.JoinHostPort(host, port)}, key)
		config.KnownHosts = append(config.KnownHosts, known)
		line("#   %s", known)
	}
	line("Host %s\n  HostName %s\n  Port %s\n  User %s", alias, host, port, quoteUser(l.User))
	line("  ServerAliveInterval 15\n  ServerAliveCountMax 3")
	if v.Admitted().HasPortal() {
		for _, port := range v.pagePorts() {
			line("  # Your page: http://localhost:%d\n  LocalForward localhost:%[1]d %s", port, access.PortalTarget)
		}
	}
	for _, target := range l.Targets {
		line("  %s", localForward(target.LocalPort, target.Target))
	}
	offers := slices.CompactFunc(slices.Clone(l.Offers), func(a, b listing.Offer) bool { return a.Target == b.Target })
	for _, offer := range offers {
		if offer.LocalPort != 0 {
			line("  # On request:\n  %s", localForward(offer.LocalPort, offer.Target))
		}
	}
	if slices.ContainsFunc(l.Patterns, func(p listing.Pattern) bool { return p.Action == access.Dial }) {
		line("  # A SOCKS proxy, for the grants that have a wildcard or a range:\n  DynamicForward localhost:%d", socksPort)
	}
	config.Config = text.String()
	return config, nil
}

// quoteUser relies on access.CheckName, which allows no character that is special inside double quotes.
func quoteUser(user string) string {
	if plainValue.MatchString(user) {
		return user
	}
	return `"` + user + `"`
}

func localForward(port uint16, target string) string {
	remote := strings.TrimPrefix(target, address.SocketScheme)
	if !plainValue.MatchString(remote) {
		return "# Left out, because ssh could misread it: " + printable.String(target)
	}
	return fmt.Sprintf("LocalForward localhost:%d %s", port, remote)
}
