package portal

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/internal/printable"
)

// listing returns what the user may reach. The caller has the user's turn.
func (v *visit) listing() listing.Listing {
	_, hostKeys := v.Gateway() // the first stands for the gateway, because its address may differ between replicas
	return listing.Of(v.Admitted().User(), v.Admitted().Overview(), ssh.FingerprintSHA256(hostKeys[0]))
}

// inTurn runs a command that lists, in the user's turn.
func (v *visit) inTurn(run func() (reply, error)) (answer reply, err error) {
	v.Admitted().InTurn(func() { answer, err = run() })
	return answer, cmp.Or(context.Cause(v.Admitted().Context()), err)
}

func (v *visit) runLs(ctx context.Context, c call) (reply, error) {
	if !c.watch {
		return v.inTurn(func() (reply, error) {
			l := v.listing()
			return reply{text: v.listingText(l), json: encode(l)}, nil
		})
	}
	ctx, cancel := context.WithCancel(ctx)
	var relay sync.WaitGroup
	defer relay.Wait()
	defer cancel()
	relay.Go(func() { v.relayNotices(ctx, c) })

	var shown, current string
	look := func() {
		if l := v.listing(); c.asJSON {
			current = encode(l)
		} else {
			current = v.listingText(l) + "\n"
		}
	}
	return reply{}, v.follow(ctx, look, func() bool {
		// A login that has lost its access lists nothing, which must not pass for a change of its grants.
		if current != shown && ctx.Err() == nil && v.Admitted().Context().Err() == nil {
			c.Print(current, "")
		}
		shown = current
		return true
	})
}

// relayNotices prints why the login's streams are cut, until ctx ends.
func (v *visit) relayNotices(ctx context.Context, c call) {
	for {
		select {
		case notice := <-v.Admitted().Notices():
			c.Print("", "postern: "+notice+"\n")
		case <-ctx.Done():
			return
		}
	}
}

func (v *visit) listingText(l listing.Listing) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }
	if len(l.Targets)+len(l.Patterns) == 0 {
		row("No grant lets %s reach anything now.", l.User)
	} else {
		row("TARGET\tLOCAL PORT\tUNTIL")
	}
	for _, t := range l.Targets {
		row("%s\t%d\t%s", printable.String(t.Target), t.LocalPort, validityText(t.Validity, t.Approval))
	}
	for _, p := range l.Patterns {
		use := "ssh -D"
		if p.Action == access.Listen {
			use = "ssh -R"
		}
		row("%s\t(%s)\t%s", printable.String(p.Pattern), use, validityText(p.Validity, ""))
	}
	if len(l.Offers) > 0 {
		row("\nON REQUEST\tFOR UP TO\tNEEDS")
	}
	for _, o := range l.Offers {
		row("%s\t%s\t%s", printable.String(o.Target), access.FormatPeriod(o.Max()), o.Needs)
	}
	_ = table.Flush()
	if l.More {
		text.WriteString("\nThere may be more than are listed here.\n")
	}
	if l.Denied != nil {
		fmt.Fprintf(&text, "\nDenied, whatever is granted: %s\n", printable.String(strings.Join(l.Denied, ", ")))
	}
	return text.String()
}

func validityText(v listing.Validity, approval string) string {
	text := "no end"
	if !v.Until.IsZero() {
		text = v.Until.Format(time.RFC3339)
	}
	if approval != "" {
		text += ", by the approval " + approval
	}
	if v.Conditional {
		text += ", while its condition holds"
	}
	return text
}
