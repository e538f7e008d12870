package history

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/sessions"
)

// An Idle is a grant, key, CA or approval that was in force at some time in a period, and admitted nothing that was open in it.
type Idle struct {
	// Item is its last form.
	Item *format.Item `json:"item"`
	// Since is the first time in the period at which it is known to have been in force.
	Since time.Time `json:"since"`
	// Ended is when it was removed or expired, if that was in the period.
	Ended     time.Time `json:"ended,omitzero"`
	GrantedBy []Edit    `json:"grantedBy,omitempty"`
}

// Subject returns the user or the group that has the Item.
func (i Idle) Subject() string { return subjectOf(i.Item) }

// A useID names a grant, key, CA or approval as the line of a session does.
type useID struct {
	kind format.Kind
	grantID
}

func useIDOf(item *format.Item) useID {
	switch item.Kind {
	case format.Grant:
		return useID{item.Kind, grantIDOf(item)}
	case format.Key, format.CA:
		return useID{item.Kind, grantID{grantee: item.User, text: item.Key}}
	case format.Approval:
		return useID{item.Kind, grantID{text: item.Approval}}
	}
	return useID{}
}

type idleFinder struct {
	query    Query
	relevant *relevance
	used     map[useID]bool
	inForce  map[candidateID]*candidate
}

// A candidateID tells apart the ConfigMaps that list the same key.
type candidateID struct {
	useID
	configMap string
}

type candidate struct {
	item               *format.Item
	since              time.Time
	lastHeld, lastLost time.Time
}

// Unused lists what was in force in the period and was not used in it.
func Unused(ctx context.Context, inputs []Input, q Query) (Answer[Idle], error) {
	f := &idleFinder{query: q, relevant: newRelevance(q), used: map[useID]bool{}, inForce: map[candidateID]*candidate{}}
	origins, atStart := newOrigins(q), newSnapshot(q.Period.Since, f.wants)
	// Another user's stream is a use of a group's grant, so all sessions count.
	pairs := newPairing(q.Period, func(*sessions.Subject, bool) bool { return true }, f.use)
	l, err := read(ctx, inputs, func(p *process, line *format.Line) {
		pairs.observe(p, line)
		origins.observe(line)
		f.relevant.observe(line)
		if !q.Period.Since.IsZero() {
			atStart.observe(p, line)
		}
		if q.Period.has(line.At) {
			eachItem(line, func(item *format.Item, lost bool) { f.note(item, line.At, lost) })
		}
	})
	if err != nil {
		return Answer[Idle]{}, err
	}
	pairs.finish(l)
	f.relevant.finish(l)
	witnesses, _ := l.witnesses(atStart, q.Period.Since)
	for _, p := range witnesses {
		for _, item := range atStart.items(p) {
			f.note(item, q.Period.Since, false)
		}
	}

	period := l.bound(q.Period)
	gaps := append(l.gaps(period, needAccess|needSessions), q.Target.gaps()...)
	return answer(l, period, slices.Values(f.idle(period, origins)), gaps), nil
}

func (f *idleFinder) wants(item *format.Item) bool {
	return useIDOf(item).kind != "" && f.query.Period.meets(item) && f.relevant.mayHave(item)
}

func (f *idleFinder) use(s *session) {
	f.used[useID{format.Grant, grantID{s.ConfigMap, s.Grantee, s.Action, s.Grant}}] = true
	f.used[useID{format.Approval, grantID{text: s.Approval}}] = true
	if s.CA == "" {
		f.used[useID{format.Key, grantID{grantee: s.User, text: s.Key}}] = true
		return
	}
	for _, user := range [...]string{s.User, access.AnyUser} {
		f.used[useID{format.CA, grantID{grantee: user, text: s.CA}}] = true
	}
}

func (f *idleFinder) note(item *format.Item, at time.Time, lost bool) {
	if !f.wants(item) {
		return
	}
	id := candidateID{useIDOf(item), item.ConfigMap}
	c := f.inForce[id]
	if c == nil {
		c = &candidate{item: new(*item)}
		f.inForce[id] = c
	}
	c.since = earlier(c.since, later(at, item.NotBefore))
	switch {
	case lost:
		c.lastLost = later(c.lastLost, at)
	case at.After(c.lastHeld) || at.Equal(c.lastHeld) && item.Identity() > c.item.Identity():
		c.lastHeld, *c.item = at, *item
	}
}

func (f *idleFinder) idle(period Period, origins *origins) (idle []Idle) {
	ids := slices.SortedFunc(maps.Keys(f.inForce), func(a, b candidateID) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.grantee, b.grantee), cmp.Compare(a.text, b.text),
			cmp.Compare(a.configMap, b.configMap), cmp.Compare(a.action, b.action))
	})
	for _, id := range ids {
		c := f.inForce[id]
		row := Idle{Item: c.item, Since: c.since}
		if c.lastLost.After(c.lastHeld) {
			row.Ended = c.lastLost
		}
		if !period.endsBefore(c.item.Expires) {
			row.Ended = earlier(row.Ended, c.item.Expires)
		}
		held := period.meets(c.item) && (row.Ended.IsZero() || !row.Ended.Before(row.Since))
		if held && !f.used[id.useID] && f.relevant.has(c.item) {
			row.GrantedBy = origins.during(id.grantID, row.Since, period.Until)
			idle = append(idle, row)
		}
	}
	return idle
}
