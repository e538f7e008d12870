package gateway

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
)

// welcome is what a plain ssh to the gateway shows.
func welcome(user string, overview access.Overview, gateway string) string {
	var text strings.Builder
	if len(overview.Grants) == 0 {
		fmt.Fprintf(&text, "postern: you are logged in as %s, but no grant lets you reach anything.\n", user)
	} else {
		fmt.Fprintf(&text, "postern: you are logged in as %s, and may:\n\n", user)
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, grant := range overview.Grants {
		until := ""
		if !grant.Expires.IsZero() {
			until = " until " + grant.Expires.Format(time.RFC3339)
		}
		if grant.Conditional {
			until += " while its condition holds"
		}
		_, _ = fmt.Fprintf(table, "  %s %s%s\tssh -N %s %s\n", grant.Action, config.Printable(grant.Pattern.Text), until,
			forwardOption(grant), destination(user, gateway))
	}
	_ = table.Flush()
	if len(overview.Denied) > 0 {
		fmt.Fprintf(&text, "\nDenied, whatever is granted: %s\n", config.Printable(strings.Join(overview.Denied, ", ")))
	}
	text.WriteString("\nThere is no shell here. This stays open for your forwards; Ctrl-C ends it.\n")
	return text.String()
}

// forwardOption returns the option of ssh that uses a grant.
func forwardOption(grant access.Grant) string {
	const anyLocalPort, firstUnprivileged = 8000, 1024
	target, exact := grant.Pattern.Exact()
	remote, local := target.String(), int(target.Port)
	if target.Path != "" {
		remote = target.Path
	}
	if local < firstUnprivileged {
		local += anyLocalPort
	}
	switch {
	case grant.Action == access.Dial && exact && (target.Host != "" || target.Path != ""):
		return "-L " + shellWord(fmt.Sprintf("%d:%s", local, remote))
	case grant.Action == access.Dial:
		return "-D 1080"
	case target.Host == "" && target.Path == "":
		remote = "0.0.0.0" + remote
	}
	return "-R " + shellWord(fmt.Sprintf("%s:localhost:%d", remote, local))
}

func destination(user, gateway string) string {
	host, port, err := net.SplitHostPort(gateway)
	switch {
	case err != nil:
		return shellWord(user + "@" + gateway)
	case port == "22":
		return shellWord(user + "@" + host)
	}
	return "-p " + shellWord(port) + " " + shellWord(user+"@"+host)
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9._@:/-]+$`)

// shellWord makes text safe to paste into a shell.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(config.Printable(text), "'", `'\''`) + "'"
}
