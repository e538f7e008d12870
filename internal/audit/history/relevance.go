package history

import (
	"maps"
	"slices"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A relevance decides which Items bear on a Query's user and target. A group's grant bears on its members, and a key on the targets
// that its user and groups are granted, if that is so at any time up to the end of the period.
type relevance struct {
	query Query
	// parties are the groups and the keys of the Query's user.
	parties map[string]bool
	// grants are those that may cover the Query's target.
	grants map[[2]string]*format.Item // by subject and target

	// These are set by finish.
	names    []service.Names
	grantees map[string]bool
}

func newRelevance(q Query) *relevance {
	return &relevance{query: q, parties: map[string]bool{}, grants: map[[2]string]*format.Item{}, grantees: map[string]bool{}}
}

func subjectsOf(item *format.Item) []string {
	subjects := []string{subjectOf(item), item.User}
	for _, group := range item.Groups {
		subjects = append(subjects, groupSubject(group))
	}
	return subjects
}

func (r *relevance) observe(line *format.Line) {
	q := r.query
	if q.Period.endsBefore(line.At) {
		return
	}
	eachItem(line, func(item *format.Item, _ bool) {
		if q.User != "" && (q.asksAbout(item.User) || item.User == access.AnyUser) {
			for _, party := range append(subjectsOf(item), item.Key) {
				r.parties[party] = party != ""
			}
		}
		if q.Target.IsSet() && (item.Kind == format.Grant || item.Kind == format.Selected) && q.Target.mayConcern(item) {
			r.grants[[2]string{subjectOf(item), targetText(item) + item.Selector}] = new(*item)
		}
	})
}

func (r *relevance) finish(l *log) {
	r.names = l.names()
	maps.DeleteFunc(r.grants, func(_ [2]string, grant *format.Item) bool { return !r.query.Target.concerns(grant, r.names) })
	for _, grant := range r.grants {
		r.grantees[subjectOf(grant)] = true
	}
}

// mayHave is true wherever has will be.
func (r *relevance) mayHave(item *format.Item) bool {
	return (item.User == "" || item.User == access.AnyUser || r.query.asksAbout(item.User)) && r.query.Target.mayConcern(item)
}

func (r *relevance) has(item *format.Item) bool {
	q := r.query
	party := partyOf(item)
	if q.User != "" && party != "" && !q.asksAbout(party) && !r.parties[party] {
		return false
	}
	switch {
	case !q.Target.IsSet():
		return true
	case item.Kind == format.Grant && item.Selector != "":
		return slices.ContainsFunc(slices.Collect(maps.Values(r.grants)), func(g *format.Item) bool { return grantIDOf(g) == grantIDOf(item) })
	case namesTargets(item):
		return q.Target.concerns(item, r.names)
	case item.Kind == format.Lock || item.Kind == format.Revoked || item.Kind == format.Issuer || item.User == access.AnyUser:
		return len(r.grantees) > 0 // it may be about a member of any group
	}
	return slices.ContainsFunc(subjectsOf(item), func(subject string) bool { return r.grantees[subject] })
}
