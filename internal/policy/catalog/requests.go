package catalog

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A RequestState is a request for approval as the gateway judges it.
type RequestState struct {
	ID      string              `json:"id"`
	User    string              `json:"user"`
	Target  string              `json:"target"`
	Seconds int64               `json:"seconds"`
	Reason  string              `json:"reason"`
	State   access.RequestState `json:"state"`
	// Detail says what a pending request needs, or why one is closed.
	Detail    string    `json:"detail,omitempty"`
	Approvers []string  `json:"approvers"`
	Since     time.Time `json:"since"`
	// Until is when an open request lapses, or its approval ends at the latest.
	Until  time.Time `json:"until,omitzero"`
	Record string    `json:"record"`

	// Unclosed means that only the ConfigMaps keep it from being open, if anything does.
	Unclosed bool `json:"-"`
}

// Requests returns those of a user, or all if user is empty, oldest first. The name of a sign-in may be in any letter case.
func (c *Catalog) Requests(user string, now time.Time) []RequestState {
	all := []RequestState{}
	for name, r := range c.inventory.SignIns.Requests {
		if by := r.Requester; user == "" || user == by.User || by.Issuer != "" && strings.EqualFold(user, by.User) {
			all = append(all, c.requestState(name, r, now))
		}
	}
	slices.SortFunc(all, func(a, b RequestState) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	return all
}

func (c *Catalog) requestState(record string, r *access.ApprovalRequest, now time.Time) RequestState {
	state := RequestState{
		ID: r.ID, User: r.Requester.User, Target: r.Target, Seconds: r.Seconds, Reason: r.Reason, State: r.State,
		Approvers: append([]string{}, r.ApproverNames()...), Since: r.Since.UTC(), Until: r.Deadline().UTC(), Record: record,
		Unclosed: r.ClosedAt(now) == nil,
	}
	switch standing, closed := c.Table.StandingOf(r, now); {
	case closed != nil && state.Unclosed && c.hidesServiceOf(r.Target):
		state.Detail = "whether it still stands depends on Services that could not be listed"
	case closed != nil:
		state.State, state.Detail, state.Until = closed.State, closed.Reason, time.Time{}
	case r.State == access.Pending:
		state.Detail = "it needs " + standing.Needs()
	}
	return state
}

// usersApprovedFor returns those who have an approval in force for the port of a question's target.
func (c *Catalog) usersApprovedFor(q Question) (users []string) {
	for _, r := range c.inventory.SignIns.Requests {
		if target, _ := address.Parse(r.Target); r.State == access.Approved && r.ClosedAt(q.At) == nil && target.Port == q.Target.Port {
			users = append(users, r.Requester.User)
		}
	}
	return users
}

// hidesServiceOf reports whether a target may be a Service that the gateway knows, and the command does not.
func (c *Catalog) hidesServiceOf(target string) bool {
	parsed, _ := address.Parse(target)
	if ref := c.Table.RefOf(parsed); ref.IsValid() {
		return c.hidesEndpoints(ref.Service.Namespace)
	}
	_, isIP := parsed.IP()
	return isIP && slices.ContainsFunc(c.Settings.Services.Followed(), c.HidesServices)
}
