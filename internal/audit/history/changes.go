package history

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/audit/format"
)

// What a Change did to its Item. The steps of a request have the names of their events.
const (
	Added   = "added"
	Removed = "removed"
)

// requestKind is the Kind of the Item that describes a request.
const requestKind format.Kind = "request"

// A Change is an Item that was added or removed, or a step of a request for approval.
type Change struct {
	// Edit has the time of the first replica that recorded it.
	Edit
	Change string       `json:"change"`
	Item   *format.Item `json:"item"`
	// Object is the ConfigMap, Service or record that changed.
	Object  string `json:"object,omitempty"`
	Deleted bool   `json:"deleted,omitempty"`
	// Seconds is the span that a request asked for.
	Seconds  float64  `json:"seconds,omitempty"`
	Replicas []string `json:"replicas"`
}

// Subject returns the user, group or key that the Item is about.
func (c Change) Subject() string { return partyOf(c.Item) }

// Target returns what the Item grants or denies, or "".
func (c Change) Target() string { return targetText(c.Item) }

// A changeLog holds each replica's records of the changes.
type changeLog struct {
	query    Query
	relevant *relevance
	byItem   map[string]*itemChanges // by the Item's identity
}

type itemChanges struct {
	item    *format.Item
	records []changeRecord
}

type changeRecord struct {
	Change
	process *process
}

// Changes lists the changes of access in the period, oldest first. It has sign-ins only if the Query has a user.
func Changes(ctx context.Context, inputs []Input, q Query) (Answer[Change], error) {
	c := &changeLog{query: q, relevant: newRelevance(q), byItem: map[string]*itemChanges{}}
	l, err := read(ctx, inputs, c.observe)
	if err != nil {
		return Answer[Change]{}, err
	}
	c.relevant.finish(l)
	var changes []*Change
	for _, id := range slices.Sorted(maps.Keys(c.byItem)) {
		if of := c.byItem[id]; c.relevant.has(of.item) {
			changes = append(changes, of.joined()...)
		}
	}
	slices.SortStableFunc(changes, func(a, b *Change) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(b.Change, a.Change)) // the old form of an edited Item comes first
	})
	period := l.bound(q.Period)
	return answer(l, period, func(yield func(Change) bool) {
		for _, change := range changes {
			if !yield(*change) {
				return
			}
		}
	}, append(l.gaps(period, needChanges), q.Target.gaps()...)), nil
}

func (c *changeLog) observe(p *process, line *format.Line) {
	c.relevant.observe(line)
	isRequest := strings.HasPrefix(line.Event, format.Request)
	if !isRequest && line.Event != format.Change {
		return
	}
	change := Change{Edit: Edit{Time: cmp.Or(line.At, line.Time), Author: line.Author, AuthorFrom: line.AuthorFrom, Reason: line.Reason},
		Change: line.Event, Deleted: line.Deleted}
	if isRequest {
		change.Seconds = line.Seconds
		c.add(p, change, &format.Item{Kind: requestKind, User: line.User, Target: line.Target, Approval: line.Approval})
		return
	}
	change.Object = cmp.Or(line.ConfigMap, line.Service, line.Record)
	eachItem(line, func(item *format.Item, lost bool) {
		if change.Change = Added; lost {
			change.Change = Removed
		}
		c.add(p, change, item)
	})
}

func (c *changeLog) add(p *process, change Change, item *format.Item) {
	if !c.query.Period.has(change.Time) || item.Kind == format.SignIn && c.query.User == "" || !c.relevant.mayHave(item) {
		return
	}
	id := item.Identity()
	if c.byItem[id] == nil {
		c.byItem[id] = &itemChanges{item: new(*item)}
	}
	of := c.byItem[id]
	change.Item = of.item
	of.records = append(of.records, changeRecord{change, p})
}

// joined returns one Change for the records that several processes made of the same one.
func (of *itemChanges) joined() (changes []*Change) {
	slices.SortFunc(of.records, func(a, b changeRecord) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.process.instance, b.process.instance), cmp.Compare(a.Change.Change, b.Change.Change))
	})
	// next is the first Change that a process has not recorded yet. It records them in the same order as the others.
	next, recent := map[*process]int{}, 0
	for i := range of.records {
		r := &of.records[i]
		for recent < len(changes) && r.Time.Sub(changes[recent].Time) > replicaLag {
			recent++
		}
		from := max(recent, next[r.process])
		same := slices.IndexFunc(changes[from:], func(c *Change) bool {
			return c.Change == r.Change.Change && (c.Author == r.Author || c.Author == "" || r.Author == "")
		})
		if same < 0 {
			same, changes = len(changes)-from, append(changes, &r.Change)
		}
		c := changes[from+same]
		c.Author, c.AuthorFrom, c.Reason = cmp.Or(c.Author, r.Author), cmp.Or(c.AuthorFrom, r.AuthorFrom), cmp.Or(c.Reason, r.Reason)
		c.Replicas, next[r.process] = append(c.Replicas, r.process.replica), from+same+1
	}
	return changes
}
