package sshserver

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/printable"
)

// refusedByOpenSSH are characters that a current ssh accepts in a user name only from a configuration file.
const refusedByOpenSSH = "'`;&<>|(){}"

// welcome is what a plain ssh to the gateway shows.
func welcome(user string, overview access.Overview, gateway string) string {
	var text strings.Builder
	grants := withServices(overview)
	if len(grants) == 0 && len(overview.Offers) > 0 {
		fmt.Fprintf(&text, "postern: you are logged in as %s, and may reach nothing without asking.\n", user)
	} else if len(grants) == 0 {
		fmt.Fprintf(&text, "postern: you are logged in as %s, but no grant lets you reach anything.\n", user)
	} else {
		fmt.Fprintf(&text, "postern: you are logged in as %s, and may:\n\n", user)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	ports, login := newLocalPorts(grants), Destination(user, gateway)
	for _, grant := range grants {
		until := ""
		if !grant.Expires.IsZero() {
			until = " until " + grant.Expires.Format(time.RFC3339)
		}
		if grant.Conditional {
			until += " while its condition holds"
		}
		_, _ = fmt.Fprintf(table, "  %s %s%s\tssh -N %s %s\n", grant.Action, printable.String(grant.Pattern.Text), until,
			forwardOption(grant, ports), login)
	}
	_ = table.Flush()
	writeOffers(&text, overview.Offers, login)
	if overview.MoreServices {
		text.WriteString("\nYour grants may open more Services than are listed here.\n")
	}
	if len(grants) > 0 && strings.ContainsAny(user, refusedByOpenSSH) {
		fmt.Fprintf(&text, "\nIf ssh says that the name has invalid characters, leave it out of the command, "+
			"and put this under the gateway's Host in ~/.ssh/config:\n\n  User %q\n", user)
	}
	if len(overview.Denied) > 0 {
		fmt.Fprintf(&text, "\nDenied, whatever is granted: %s\n", printable.String(strings.Join(overview.Denied, ", ")))
	}
	fmt.Fprintf(&text, "\nFor a page that shows all this, a block for ~/.ssh/config and more, run: ssh %s help\n", login)
	text.WriteString("\nThere is no shell here. This stays open for your forwards; Ctrl-C ends it.\n")
	return text.String()
}

// writeOffers lists what may be asked for, each with the command that asks.
func writeOffers(text *strings.Builder, offers []access.Grant, login string) {
	if len(offers) > 0 {
		text.WriteString("\nYou may ask for:\n\n")
	}
	table := tabwriter.NewWriter(text, 0, 0, 2, ' ', 0)
	for _, offer := range offers {
		target := "HOST:PORT"
		if exact, _ := offer.Pattern.Exact(); dialsOneTarget(offer) {
			target = exact.String()
		}
		_, _ = fmt.Fprintf(table, "  %s for up to %s, with %s\t%s\n", printable.String(offer.Pattern.Text), access.FormatPeriod(offer.Terms.Max),
			offer.Terms.Needs(), requestCommand(login, target))
	}
	_ = table.Flush()
}

func requestCommand(login, target string) string {
	return fmt.Sprintf("ssh %s request %s --reason TEXT", login, printable.ShellWord(target))
}

// withServices returns the grants, and then the Services that they open and that none of them names.
func withServices(overview access.Overview) []access.Grant {
	named := map[address.Address]bool{}
	for _, grant := range overview.Grants {
		target, _ := grant.Pattern.Exact()
		named[target] = named[target] || dialsOneTarget(grant)
	}
	grants := slices.Clone(overview.Grants)
	for _, grant := range overview.Services {
		if target, _ := grant.Pattern.Exact(); !named[target] {
			grants = append(grants, grant)
		}
	}
	return grants
}

// forwardOption returns the option of ssh that uses a grant.
func forwardOption(grant access.Grant, ports *localPorts) string {
	target, _ := grant.Pattern.Exact()
	remote := cmp.Or(target.Path, target.String())
	switch {
	case dialsOneTarget(grant):
		return "-L " + printable.ShellWord(fmt.Sprintf("%d:%s", ports.assign(target), remote))
	case grant.Action == access.Dial:
		return fmt.Sprintf("-D %d", socksPort)
	case target.Host == "" && target.Path == "":
		remote = "0.0.0.0" + remote
	}
	return "-R " + printable.ShellWord(fmt.Sprintf("%s:localhost:%d", remote, usualPort(target)))
}

func dialsOneTarget(grant access.Grant) bool {
	target, exact := grant.Pattern.Exact()
	return grant.Action == access.Dial && exact && (target.Host != "" || target.Path != "")
}

// usualPort is the target's own port, plus 8000 if binding that would need privileges.
func usualPort(target address.Address) uint16 {
	const firstUnprivileged, offset = 1024, 8000
	if target.Port < firstUnprivileged {
		return target.Port + offset
	}
	return target.Port
}

const socksPort, firstSparePort = 1080, 10000

// localPorts gives each target a local port of its own, so that the printed commands can run together.
type localPorts struct {
	owners    map[uint16]address.Address
	spares    map[address.Address]uint16
	nextSpare uint16
}

// newLocalPorts reserves each usual port for the first target that has it.
func newLocalPorts(grants []access.Grant) *localPorts {
	ports := &localPorts{owners: map[uint16]address.Address{}, spares: map[address.Address]uint16{}, nextSpare: firstSparePort}
	for _, grant := range slices.Backward(grants) {
		if target, _ := grant.Pattern.Exact(); dialsOneTarget(grant) {
			ports.owners[usualPort(target)] = target
		}
	}
	if slices.ContainsFunc(grants, func(grant access.Grant) bool { return grant.Action == access.Dial && !dialsOneTarget(grant) }) {
		ports.owners[socksPort] = address.Address{}
	}
	return ports
}

func (p *localPorts) assign(target address.Address) uint16 {
	if p.owners[usualPort(target)] == target {
		return usualPort(target)
	}
	if port, assigned := p.spares[target]; assigned {
		return port
	}
	for ; p.nextSpare < math.MaxUint16; p.nextSpare++ {
		if _, taken := p.owners[p.nextSpare]; !taken {
			p.owners[p.nextSpare], p.spares[target] = target, p.nextSpare
			return p.nextSpare
		}
	}
	return usualPort(target) // there are more targets than ports
}

// Destination returns the arguments with which ssh reaches a gateway's address as a user.
func Destination(user, gateway string) string {
	host, port, err := net.SplitHostPort(gateway)
	switch {
	case err != nil:
		return printable.ShellWord(user + "@" + gateway)
	case port == "22":
		return printable.ShellWord(user + "@" + host)
	}
	return "-p " + printable.ShellWord(port) + " " + printable.ShellWord(user+"@"+host)
}
