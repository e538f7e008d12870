package portal

// This file makes the page of a user who has logged in, and sends the sections of it that change.

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/sessions"
)

const (
	// pollTimeout is how long a request for changes waits. It is below requestTimeout.
	pollTimeout = 25 * time.Second
	// mostShown bounds each list of requests or connections.
	mostShown = 100
)

// sectionNames are the templates of the parts of the page that follow changes.
var sectionNames = []string{"identity", "waiting", "targets", "ask", "requests", "connections"}

// A section is one part of the page, as HTML. Version changes whenever that does.
type section struct {
	Name, Version string
	HTML          template.HTML
}

// A homeView is the data of every section.
type homeView struct {
	Identity identity
	listing.Listing
	// Waiting are the requests that the user should answer. Requests are the others, newest first.
	Waiting, Requests bounded[approval.View]
	Connections       bounded[sessions.Open]
	// Login is the arguments with which ssh reaches the gateway as this user.
	Login string
}

// A bounded is the start of a list.
type bounded[T any] struct {
	Items   []T
	Omitted int
}

func bound[T any](items []T) bounded[T] {
	return bounded[T]{items[:min(len(items), mostShown)], max(0, len(items)-mostShown)}
}

// MayAsk reports whether there is an offer, or an approval to renew.
func (h homeView) MayAsk() bool {
	return len(h.Offers) > 0 || slices.ContainsFunc(h.Targets, func(t listing.Target) bool { return t.Approval != "" })
}

// Own leaves out an end that is only that of the login, which the page shows once.
func (h homeView) Own(v listing.Validity) listing.Validity {
	if v.Until.Equal(h.Until) {
		v.Until = time.Time{}
	}
	return v
}

// Forward returns the command that forwards a local port to a target.
func (h homeView) Forward(port uint16, target string) string {
	remote := strings.TrimPrefix(target, address.SocketScheme)
	return fmt.Sprintf("ssh -N -L %s %s", printable.ShellWord(fmt.Sprintf("%d:%s", port, remote)), h.Login)
}

// Use returns the command that uses a pattern.
func (h homeView) Use(p listing.Pattern) string {
	if p.Action == access.Listen {
		return "ssh -N -R ADDRESS:localhost:PORT " + h.Login
	}
	return fmt.Sprintf("ssh -N -D %d %s", socksPort, h.Login)
}

// sections renders them all. The caller has the user's turn.
func (v *visit) sections() map[string]section {
	view := homeView{Identity: v.whoami(), Listing: v.listing(), Login: v.Destination(v.holder().User)}
	var waiting, others []approval.View
	for _, request := range v.approvals.List(v.caller()) {
		if request.MayAnswer {
			waiting = append(waiting, request)
		} else {
			others = append(others, request)
		}
	}
	slices.Reverse(others)
	open := v.sessions.OpenBy(v.holder().User)
	slices.SortStableFunc(open, func(a, b sessions.Open) int { return cmp.Compare(b.Type, a.Type) }) // streams first
	view.Waiting, view.Requests, view.Connections = bound(waiting), bound(others), bound(open)

	all := map[string]section{}
	for _, name := range sectionNames {
		html := render(name, view)
		all[name] = section{name, fmt.Sprintf("%.8x", sha256.Sum256(html)), template.HTML(html)} //nolint:gosec // a template made it
	}
	return all
}

// A userView is the data of the whole page.
type userView struct {
	Notice   string
	Sections map[string]section
}

func (v *visit) home(context.Context, *http.Request) response {
	if v.Admitted() == nil {
		return v.guestPage()
	}
	return v.userPage("")
}

func (v *visit) userPage(notice string) response {
	answer := problem(http.StatusServiceUnavailable, "The SSH login that carries this page has ended.")
	v.Admitted().InTurn(func() { answer = page(http.StatusOK, "user", userView{Notice: notice, Sections: v.sections()}) })
	return answer
}

// changedSections waits until a section has another version than the query gives for it, and returns those that have.
func (v *visit) changedSections(ctx context.Context, request *http.Request) response {
	waiting, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	var changed []section
	look := func() {
		for name, s := range v.sections() {
			if s.Version != request.Form.Get(name) {
				changed = append(changed, s)
			}
		}
	}
	err := v.follow(waiting, look, func() bool { return changed == nil })
	if err = cmp.Or(context.Cause(v.Admitted().Context()), err); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return response{status: http.StatusServiceUnavailable, body: []byte(sentence(err.Error())), isText: true}
	}
	return page(http.StatusOK, "changes", changed)
}
