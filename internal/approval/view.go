package approval

import (
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A View is a request as a user sees it. The built-in commands print it as JSON.
type View struct {
	ID      string              `json:"id"`
	State   access.RequestState `json:"state"`
	User    string              `json:"user"`
	Target  string              `json:"target"`
	Seconds int64               `json:"seconds"`
	Reason  string              `json:"reason"`
	Since   time.Time           `json:"since"`
	// Until is when a pending request lapses, or an approval ends.
	Until time.Time `json:"until,omitzero"`
	// Needs says whose approval a pending request waits for.
	Needs     string   `json:"needs,omitempty"`
	Approvers []string `json:"approvers,omitempty"`
	// Suspended means that the condition of its entry is false now.
	Suspended bool `json:"suspended,omitempty"`
	// Outcome says how a closed request ended.
	Outcome string `json:"outcome,omitempty"`
	// MayAnswer means that it is waiting for the user who sees it.
	MayAnswer bool `json:"mayAnswer,omitempty"`
	// Unconfirmed are the replicas that did not report in time that they enforce a change.
	Unconfirmed []string `json:"unconfirmed,omitempty"`
}

// Period returns the time that was asked for.
func (v View) Period() time.Duration { return time.Duration(v.Seconds) * time.Second }

func newView(r *access.ApprovalRequest, standing access.Standing, closed *access.Closed) View {
	view := View{
		ID: r.ID, State: r.State, User: r.Requester.User, Target: r.Target, Seconds: r.Seconds, Reason: r.Reason,
		Since: r.Since.Truncate(time.Second), Approvers: r.ApproverNames(),
	}
	if closed != nil {
		view.State, view.Outcome = closed.State, closed.Reason
		return view
	}
	view.Until, view.Suspended = r.Deadline().Truncate(time.Second), standing.Suspended
	if r.State == access.Pending {
		view.Needs = standing.Needs()
		return view
	}
	// The access ends with the last entry that it holds under, if that comes first.
	outlasts := func(entry *access.Entry) bool { return entry.Expires.IsZero() || entry.Expires.After(view.Until) }
	if !slices.ContainsFunc(standing.Offers, outlasts) {
		view.Until = slices.MaxFunc(standing.Offers, func(a, b *access.Entry) int { return a.Expires.Compare(b.Expires) }).Expires
	}
	return view
}

func (s *Service) viewOf(r *access.ApprovalRequest, who Caller) View {
	standing, closed := s.table().StandingOf(r, time.Now())
	view := newView(r, standing, closed)
	if person, err := s.table().ApproverOf(who.Login, time.Now()); err == nil {
		view.MayAnswer = view.State == access.Pending && s.table().CheckAnswer(person, r, standing) == nil && !s.table().HasApproved(person, r)
	}
	return view
}

// List returns the caller's own requests, those that they may answer or have approved, and their own that closed within the last hour as
// far as this replica has seen. The oldest comes first.
func (s *Service) List(who Caller) []View {
	views, table, now := []View{}, s.table(), time.Now()
	for _, r := range table.ApprovalRequests() {
		if _, closed := s.outcomes.of(r.ID); closed {
			continue
		}
		if standing, _ := table.StandingOf(r, now); r.Requester.User == who.User || s.isApprover(who, r, standing) {
			views = append(views, s.viewOf(r, who))
		}
	}
	views = append(views, s.outcomes.viewsOf(who.User)...)
	slices.SortStableFunc(views, func(a, b View) int { return a.Since.Compare(b.Since) })
	return views
}
