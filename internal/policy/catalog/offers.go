package catalog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// This file tells who may ask for a target. It puts the same question to a copy of the catalog in which an entry with approval is the
// only grant and needs none, as the gateway does. So an offer has all the caveats that a grant would have.

// Terms are what an entry's approval requires.
type Terms struct {
	// By are users, group:NAME or self. Count is how many of them must approve, which is zero for self.
	By         []string `json:"by"`
	Count      int      `json:"count"`
	MaxSeconds int64    `json:"maxSeconds"`

	text string
}

func termsOf(entry *access.Entry) *Terms {
	a := entry.Approval
	if a == nil {
		return nil
	}
	return &Terms{a.Approvers(), a.Count, int64(a.Max / time.Second), a.Needs() + ", for at most " + access.FormatPeriod(a.Max)}
}

func (t *Terms) String() string { return t.text }

// An Offer is an entry under which a user may ask for a target.
type Offer struct {
	ConfigMap string    `json:"configMap"`
	Subject   string    `json:"subject"`
	Pattern   string    `json:"pattern,omitempty"`
	When      string    `json:"when,omitempty"`
	Until     time.Time `json:"until,omitzero"`
	Needs     *Terms    `json:"needsApproval"`
	// Certain means that the question would be answered with yes after an approval. Otherwise Depends says what is unknown.
	Certain bool     `json:"certain"`
	Depends []string `json:"depends,omitempty"`
	As      string   `json:"as,omitempty"`
}

func (o *Offer) String() string {
	what := "it"
	if o.Pattern != "" {
		what = strconv.Quote(o.Pattern)
	}
	return fmt.Sprintf("%s offers %s to %s, with %s", o.ConfigMap, what, o.Subject, o.Needs)
}

// DescribeApproval names the approval by which a request is allowed.
func (a Answer) DescribeApproval() string {
	if a.Approvers == nil {
		return "the approval " + a.Approval + ", which needed only a reason"
	}
	return "the approval " + a.Approval + " from " + strings.Join(a.Approvers, " and ")
}

// HasOffers reports whether an entry needs approval.
func (c *Catalog) HasOffers() bool {
	return slices.ContainsFunc(c.Items, func(item Item) bool { return slices.ContainsFunc(item.Entries, isOffer) })
}

func isOffer(entry *access.Entry) bool { return entry.Approval != nil && entry.HasGrants() }

// WithOffer answers a question by ask, such as Catalog.Ask. It adds to a refusal that a sign-in may lift it, and that the user may ask.
func (c *Catalog) WithOffer(q Question, ask func(*Catalog, Question) Answer) Answer {
	user := access.Subject{Name: q.User}
	entries := c.EntriesFor(user)
	if c.MaySignIn(user) {
		for _, group := range c.grantedGroups() {
			entries = append(entries, c.EntriesOf(access.Subject{Name: group, Group: true})...)
		}
	}
	answer := func(in *Catalog) Answer { return in.NoteSignIn(q, ask(in, q)) }
	return c.newOffers().addTo(answer(c), entries, answer)
}

// offers keeps the copies of a catalog for the questions of one command.
type offers struct {
	*Catalog
	restrictions *access.Table // without any grant; made on first use
	approved     map[*access.Entry]*Catalog
}

func (c *Catalog) newOffers() *offers {
	return &offers{Catalog: c, approved: map[*access.Entry]*Catalog{}}
}

func (o *offers) asIfApproved(entry *access.Entry) *Catalog {
	if o.approved[entry] != nil {
		return o.approved[entry]
	}
	if o.restrictions == nil {
		o.restrictions = o.Table.Clone()
		for _, item := range o.Items {
			var kept []*access.Entry
			for _, other := range item.Entries {
				if other.Restricts() {
					kept = append(kept, other.WithoutGrants())
				}
			}
			o.restrictions.SetAllows(item.Name, kept, func(string) {})
		}
	}
	supposed, only := *o.Catalog, []*access.Entry{entry.AsIfApproved()}
	supposed.Table, supposed.entries = o.restrictions.Clone(), map[access.Subject][]*access.Entry{entry.Subject: only}
	supposed.Table.SetAllows("a supposed approval", only, func(string) {})
	o.approved[entry] = &supposed
	return &supposed
}

// addTo gives a refusal the offer among the entries that assumes least.
func (o *offers) addTo(answer Answer, entries []*access.Entry, ask func(*Catalog) Answer) Answer {
	if answer.Allowed || o.onlyFirstRelease() {
		return answer
	}
	var best Answer
	for _, entry := range entries {
		if !isOffer(entry) {
			continue
		}
		supposed := ask(o.asIfApproved(entry))
		if (supposed.Allowed || supposed.Depends != nil) && supposed.rank() > best.rank() {
			best = supposed
			answer.MayAsk = &Offer{
				ConfigMap: entry.ConfigMap, Subject: entry.Subject.String(), Pattern: best.Pattern, When: entry.Condition(), Until: entry.Expires,
				Needs: termsOf(entry), Certain: best.Allowed && best.Principals == nil, Depends: best.Depends, As: best.As,
			}
		}
	}
	if answer.MayAsk != nil && o.SignInsErr() != nil {
		answer.Depends = append(answer.Depends, "approvals, which were not seen: allowed if one is in force")
	}
	return answer
}

// whoeverSignsIn also returns the answer for those who may only ask.
func (o *offers) whoeverSignsIn(subject access.Subject, q Question) []Answer {
	ask := func(in *Catalog) Answer {
		if answers := in.whoeverSignsIn(subject, q); answers != nil {
			return answers[0]
		}
		return Answer{User: subject.Name}
	}
	answer := o.addTo(ask(o.Catalog), o.EntriesOf(subject), ask)
	if answer.Depends == nil && answer.MayAsk == nil {
		return nil
	}
	if subject.Group {
		answer.User, answer.Groups = access.AnyUser, []string{subject.Name}
	}
	answer.Supposed = true
	return []Answer{answer}
}

func (c *Catalog) approversOf(user, id string) []string {
	if id == "" {
		return nil
	}
	for _, r := range c.Table.ApprovalRequestsOf(user) {
		if r.ID == id {
			return r.ApproverNames()
		}
	}
	return nil
}
