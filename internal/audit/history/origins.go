package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
)

// An Edit says who made a grant, and why. Its Author and Reason are the claims of whoever wrote the object.
type Edit struct {
	Time       time.Time           `json:"time,omitzero"`
	Author     string              `json:"author,omitempty"`
	AuthorFrom format.AuthorSource `json:"authorFrom,omitempty"`
	Reason     string              `json:"reason,omitempty"`
	// LastEdit means that the log lacks the change that made the grant. This is the last edit of its ConfigMap before a baseline, which
	// may have been about something else, and has no Time.
	LastEdit bool `json:"lastEdit,omitempty"`
}

func compareEdits(a, b Edit) int {
	return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Author, b.Author), cmp.Compare(a.Reason, b.Reason))
}

// A grantID names a grant as the line of a stream does. It stays the same when the grant's times or condition are edited.
type grantID struct{ configMap, grantee, action, text string }

func grantIDOf(item *format.Item) grantID {
	return grantID{item.ConfigMap, subjectOf(item), string(actionOf(item)), cmp.Or(item.Selector, item.Target)}
}

// replicaLag is the time within which the records of several replicas are taken to be of one change.
const replicaLag = time.Minute

// origins finds the edits behind the grants that were in force in a period.
type origins struct {
	query  Query
	grants map[grantID]*origin
}

// An origin has the gains and losses of a grant in the period, and the last of each before it.
type origin struct {
	gains, losses []Edit
	listings      []listing
}

// A listing stands for the baselines that list a grant with the same last edit.
type listing struct {
	edit Edit
	Period
}

func newOrigins(q Query) *origins { return &origins{q, map[grantID]*origin{}} }

func (o *origins) observe(line *format.Line) {
	period := o.query.Period
	if period.endsBefore(line.At) {
		return
	}
	eachItem(line, func(item *format.Item, lost bool) {
		if item.Kind != format.Grant || !period.meets(item) || !o.query.Target.mayConcern(item) {
			return
		}
		id := grantIDOf(item)
		if o.grants[id] == nil {
			o.grants[id] = &origin{}
		}
		grant, edit := o.grants[id], Edit{Time: line.At, Author: line.Author, AuthorFrom: line.AuthorFrom, Reason: line.Reason}
		switch {
		case line.Event == format.Baseline:
			grant.list(edit)
		case lost:
			grant.losses = keep(grant.losses, Edit{Time: line.At}, period)
		default:
			grant.gains = keep(grant.gains, edit, period)
		}
	})
}

// keep adds an edit to a sorted list, and removes those that a later one has replaced by the start of the period.
func keep(edits []Edit, edit Edit, period Period) []Edit {
	i, _ := slices.BinarySearchFunc(edits, edit, compareEdits)
	edits = slices.Insert(edits, i, edit)
	if len(edits) > 1 && period.startsAfter(edits[1].Time) {
		edits = slices.Delete(edits, 0, 1)
	}
	return edits
}

func (o *origin) list(edit Edit) {
	at := edit.Time
	edit.Time, edit.LastEdit = time.Time{}, true
	i := slices.IndexFunc(o.listings, func(l listing) bool { return l.edit == edit })
	if i < 0 {
		i, o.listings = len(o.listings), append(o.listings, listing{edit: edit})
	}
	o.listings[i].Period = Period{earlier(o.listings[i].Since, at), later(o.listings[i].Until, at)}
}

// upTo counts the edits that are not after a time.
func upTo(edits []Edit, t time.Time) int {
	i, _ := slices.BinarySearchFunc(edits, t.Add(1), func(e Edit, t time.Time) int { return e.Time.Compare(t) })
	return i
}

// during returns the edit behind a grant that was in force at from, and those that made it anew until to.
func (o *origins) during(id grantID, from, to time.Time) (edits []Edit) {
	grant := o.grants[id]
	if grant == nil {
		return nil
	}
	if edit, found := grant.at(from); found {
		edits = append(edits, edit)
	}
	seen := map[[2]string]bool{}
	edits = append(edits, grant.gains[upTo(grant.gains, from):upTo(grant.gains, later(from, to))]...)
	return slices.DeleteFunc(edits, func(e Edit) bool {
		claim := [2]string{e.Author, e.Reason}
		repeated := seen[claim]
		seen[claim] = true
		return repeated
	})
}

func (o *origin) at(t time.Time) (Edit, bool) {
	var lost time.Time
	if i := upTo(o.losses, t); i > 0 {
		lost = o.losses[i-1].Time
	}
	i := upTo(o.gains, t)
	// A replica that lags may still admit by a grant that another has lost.
	if i > 0 && (!lost.After(o.gains[i-1].Time) || t.Sub(lost) < replicaLag && !o.listedBetween(lost, t)) {
		return o.gains[i-1], true
	}
	if t.Sub(lost) < replicaLag && !o.listedBetween(lost, t) {
		lost = time.Time{}
	}
	var first *listing
	for i := range o.listings {
		l := &o.listings[i]
		isEarlier := first == nil || cmp.Or(l.Since.Compare(first.Since), compareEdits(l.edit, first.edit)) < 0
		if l.meets(lost, t) && isEarlier {
			first = l
		}
	}
	if first == nil {
		return Edit{}, false
	}
	return first.edit, true
}

func (l listing) meets(after, upTo time.Time) bool {
	return l.Until.After(after) && !l.Since.After(upTo)
}

func (o *origin) listedBetween(after, upTo time.Time) bool {
	return slices.ContainsFunc(o.listings, func(l listing) bool { return l.meets(after, upTo) })
}
