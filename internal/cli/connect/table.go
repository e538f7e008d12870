package connect

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/internal/printable"
)

// printTable shows the ports, and then what else the user could reach.
func (p *ports) printTable(l listing.Listing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	if len(p.forwards) > 0 {
		_, _ = fmt.Fprintln(table, "LOCAL\tTARGET\tACCESS")
	}
	for _, forward := range p.forwards {
		local := fmt.Sprintf("localhost:%d", forward.number)
		if forward.listeners == nil {
			local = fmt.Sprintf("(%d is taken)", forward.number)
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", local, printable.String(forward.leadsTo()), printable.String(accessTo(forward.target, l)))
	}
	_ = table.Flush()
	_, _ = io.WriteString(p.out.table, text.String())
	if !p.followsAll {
		return
	}
	if len(p.forwards) == 0 {
		p.out.say("there is no target to forward yet; each is added as you get access to it")
	}
	for _, pattern := range l.Patterns {
		if pattern.Action == access.Dial {
			p.out.say("you may also reach %s: name a target, or use --socks PORT", pattern.Pattern)
		}
	}
	for _, offer := range l.Offers {
		p.out.say("you may ask for %s, which needs %s: ssh GATEWAY request TARGET --reason TEXT", offer.Target, offer.Needs)
	}
	if l.More {
		p.out.say("you may reach more targets than the gateway lists: name them, or use --socks PORT")
	}
}

// accessTo returns "-" for a target that is not listed. A pattern or another spelling may still allow it.
func accessTo(target address.Address, l listing.Listing) string {
	if i := slices.IndexFunc(l.Targets, func(t listing.Target) bool { return t.Target == target.String() }); i >= 0 {
		text := "granted"
		if until := l.Targets[i].Until; !until.IsZero() {
			text = "until " + until.Local().Format(time.RFC3339)
		}
		if l.Targets[i].Conditional {
			text += ", while its condition holds"
		}
		return text
	}
	if i := slices.IndexFunc(l.Offers, func(o listing.Offer) bool { return o.Target == target.String() }); i >= 0 {
		return "on request: needs " + l.Offers[i].Needs
	}
	return "-"
}
