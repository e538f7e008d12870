package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
)

// An Access is what a Holder could do.
type Access string

// The kinds of Access. The first two hold only within a Holder's When and Depends.
const (
	Has    Access = "has"
	MayAsk Access = "may ask"
	// Unknown is for a user who held a grant when the log last showed the whole state, before a Gap.
	Unknown Access = "unknown"
)

// A Holder is a user who held a grant. The User "*" stands for anyone who meets Depends.
type Holder struct {
	Route
	Access Access    `json:"access"`
	Until  time.Time `json:"until,omitzero"`
	// When is the grant's condition, which is not evaluated.
	When string `json:"when,omitempty"`
	// Depends lists what else the access depended on, and the log does not show.
	Depends []string `json:"depends,omitempty"`
	// Askable lists who could approve a request.
	Askable []string `json:"approvalBy,omitempty"`
	Why
}

// Granted says who held a grant of the target at the end of the period.
func Granted(ctx context.Context, inputs []Input, q Query) (Answer[Holder], error) {
	at := q.Period.Until
	q.Period.Since = at
	items := newSnapshot(at, func(item *format.Item) bool { return q.Period.meets(item) && q.Target.mayConcern(item) })
	origins := newOrigins(q)
	l, err := read(ctx, inputs, func(p *process, line *format.Line) {
		items.observe(p, line)
		origins.observe(line)
	})
	if err != nil {
		return Answer[Holder]{}, err
	}
	at = l.bound(q.Period).Until
	q.Period = Period{at, at}

	witnesses, certain := l.witnesses(items, at)
	holders := holdersAt(witnesses, items, q)
	for i := range holders {
		h := &holders[i]
		h.GrantedBy = origins.during(h.grantID(), at, at)
		if !certain {
			h.Access, h.Depends = Unknown, append(h.Depends, fmt.Sprintf("the gap in the log (by the lines that it has: %s)", h.Access))
		}
	}
	gaps := l.gaps(q.Period, needAccess)
	if len(gaps) == 0 && !certain {
		gaps = []Gap{{Kind: NoBaseline, Until: at, Message: "no replica had written a baseline by " + stamp(at)}}
	}
	return answer(l, q.Period, slices.Values(holders), append(gaps, q.Target.gaps()...)), nil
}

// witnesses returns the processes whose Items at a time are known. If there is none, it returns the one that knew them last, if any.
func (l *log) witnesses(items *snapshot, at time.Time) (known []*process, certain bool) {
	var fallback []*process
	for _, p := range l.inOrder() {
		switch {
		case !items.has(p):
		case !p.last.Before(at) && p.gaps(Period{at, at}, needAccess) == nil:
			known = append(known, p)
		case fallback == nil || p.last.After(fallback[0].last):
			fallback = []*process{p}
		}
	}
	if known == nil {
		return fallback, false
	}
	return known, true
}

// holdersAt joins what the processes enforced. They differ while one of them lags.
func holdersAt(processes []*process, items *snapshot, q Query) []Holder {
	holders, replicas := map[holderKey]Holder{}, map[holderKey][]string{}
	for _, p := range processes {
		for key, holder := range newTable(items.items(p), p.names(), q).holders() {
			holders[key], replicas[key] = holder, append(replicas[key], p.replica)
		}
	}
	for key, holder := range holders {
		if len(replicas[key]) < len(processes) {
			holder.Depends = append(holder.Depends, "the replica: only at "+strings.Join(replicas[key], ", "))
			holders[key] = holder
		}
	}
	return slices.SortedFunc(maps.Values(holders), func(a, b Holder) int {
		return cmp.Or(compareRoutes(a.Route, b.Route), cmp.Compare(a.Access, b.Access), cmp.Compare(a.When, b.When))
	})
}
