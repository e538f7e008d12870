package access

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

// RequestLifetime is how long a request waits for its approvers.
const RequestLifetime = time.Hour

// A RequestState is how far an ApprovalRequest has come.
type RequestState string

// The states. Only the first four are stored, and a record in one of the last four is deleted.
const (
	Pending   RequestState = "pending"
	Approved  RequestState = "approved"
	Rejected  RequestState = "rejected"
	Withdrawn RequestState = "withdrawn"
	// Lapsed means that nobody answered in time.
	Lapsed RequestState = "lapsed"
	// Ended means that the time is over, the offer is gone, somebody was locked, or an admin ended it.
	Ended RequestState = "ended"
)

// An ApprovalRequest is a user's request for one target, and its answers. It is stored in a record, so fields may be added but never
// changed. It is not bound to an entry: it grants its target under any entry of the user's whose terms it meets.
type ApprovalRequest struct {
	ID        string    `json:"id"`
	Requester Person    `json:"requester"`
	Target    string    `json:"target"` // as address.Address writes it
	Seconds   int64     `json:"seconds"`
	Reason    string    `json:"reason"`
	Since     time.Time `json:"since"`

	State     RequestState `json:"state"`
	Approvers []Person     `json:"approvers,omitempty"`
	// Granted is when the last approval that was needed came.
	Granted time.Time `json:"granted,omitzero"`
	// ClosedBy is the user who rejected or withdrew it, and Remark is what they said.
	ClosedBy string `json:"closedBy,omitempty"`
	Remark   string `json:"remark,omitempty"`
}

// A Person is a login as it was when it asked or approved.
type Person struct {
	User   string     `json:"user"`
	Key    string     `json:"key"`
	Source netip.Addr `json:"source,omitzero"`
	Groups []string   `json:"groups,omitempty"`
	// Issuer is set for a key that was signed in. Authority and Principals are set for a certificate.
	Issuer     string   `json:"issuer,omitempty"`
	Authority  string   `json:"authority,omitempty"`
	Principals []string `json:"principals,omitempty"`
}

// Period returns the time that was asked for.
func (r *ApprovalRequest) Period() time.Duration { return time.Duration(r.Seconds) * time.Second }

// Deadline returns when the approval ends or, without one, when the request lapses.
func (r *ApprovalRequest) Deadline() time.Time {
	if r.Granted.IsZero() {
		return r.Since.Add(RequestLifetime)
	}
	return r.Granted.Add(r.Period())
}

// ApproverNames returns the users who have approved.
func (r *ApprovalRequest) ApproverNames() (names []string) {
	for _, approver := range r.Approvers {
		names = append(names, approver.User)
	}
	return names
}

// A Closed is why a request neither grants nor waits any more.
type Closed struct {
	State  RequestState
	Reason string
}

func (c *Closed) Error() string { return c.Reason }

// ClosedAt returns nil if the request is open as far as its own fields tell.
func (r *ApprovalRequest) ClosedAt(now time.Time) *Closed {
	switch deadline := r.Deadline().UTC().Format(time.RFC3339); {
	case r.State != Pending && r.State != Approved:
		reason := fmt.Sprintf("the request %s was %s by %s", r.ID, r.State, r.ClosedBy)
		if r.Remark != "" {
			reason += ": " + r.Remark
		}
		return &Closed{r.State, reason}
	case now.Before(r.Deadline()):
		return nil
	case r.State == Pending:
		return &Closed{Lapsed, fmt.Sprintf("the request %s lapsed at %s, because it was not approved within an hour", r.ID, deadline)}
	default:
		return &Closed{Ended, fmt.Sprintf("the approval %s ended at %s", r.ID, deadline)}
	}
}

// EndedBecause returns the Closed of a request that something other than its own fields has ended.
func (r *ApprovalRequest) EndedBecause(cause string) *Closed {
	what := "request"
	if r.State == Approved {
		what = "approval"
	}
	return &Closed{Ended, fmt.Sprintf("the %s %s has ended: %s", what, r.ID, cause)}
}

// approvalTable is the part of a Table that holds requests.
type approvalTable struct {
	requests       index[string, *heldRequest] // by the name of the record
	requestsByUser index[string, *heldRequest]
	requestCount   int
	// dependents has, for each user and group in lower case, the requesters whose approvals end if it is locked.
	dependents index[Subject, string]
}

type heldRequest struct {
	*ApprovalRequest
	target address.Address // zero if it cannot be read, and then it covers nothing
}

func holdRequest(r *ApprovalRequest) *heldRequest {
	target, _ := address.Parse(r.Target)
	return &heldRequest{r, target}
}

// SetApprovalRequest replaces the request of a record. nil removes it.
func (t *Table) SetApprovalRequest(record string, now *ApprovalRequest, touched Touched) {
	by := t.generation
	if was := t.requests.only(record); was != nil {
		t.requestCount--
		t.requests.remove(by, record, record)
		t.requestsByUser.remove(by, was.Requester.User, record)
		for _, subject := range was.dependencies() {
			t.dependents.remove(by, subject, record)
		}
		if was.State == Approved {
			touched(was.Requester.User)
		}
	}
	if now == nil {
		return
	}
	held := holdRequest(now)
	t.requestCount++
	t.requests.add(by, record, record, held)
	t.requestsByUser.add(by, now.Requester.User, record, held)
	for _, subject := range now.dependencies() {
		t.dependents.add(by, subject, record, now.Requester.User)
	}
	if now.State == Approved {
		touched(now.Requester.User)
	}
}

// dependencies returns the users and groups whose lock would end an approval, in lower case.
func (r *ApprovalRequest) dependencies() (subjects []Subject) {
	if r.State != Approved {
		return nil
	}
	for _, person := range append([]Person{r.Requester}, r.Approvers...) {
		subjects = append(subjects, Subject{Name: person.User}.lower())
		if person.Issuer == "" { // the members of a group that ConfigMaps list are touched one by one
			continue
		}
		for _, group := range person.Groups {
			subjects = append(subjects, Subject{Name: group, Group: true}.lower())
		}
	}
	return subjects
}

func (t *Table) touchDependents(subject Subject, touched Touched) {
	if !t.dependents.used {
		return
	}
	for _, requester := range t.dependents.get(subject.lower()) {
		touched(requester.value)
	}
}

// ApprovalRequest returns the request of a record, or nil.
func (t *Table) ApprovalRequest(record string) *ApprovalRequest {
	if held := t.requests.only(record); held != nil {
		return held.ApprovalRequest
	}
	return nil
}

// CountApprovalRequests returns how many requests ApprovalRequests would.
func (t *Table) CountApprovalRequests() int { return t.requestCount }

// ApprovalRequests returns all requests, oldest first. They must not be changed.
func (t *Table) ApprovalRequests() (all []*ApprovalRequest) {
	for held := range t.requests.all() {
		all = append(all, held.ApprovalRequest)
	}
	slices.SortFunc(all, func(a, b *ApprovalRequest) int { return cmp.Or(a.Since.Compare(b.Since), strings.Compare(a.ID, b.ID)) })
	return all
}

// ApprovalRequestsOf returns the requests that a user has made, in no particular order.
func (t *Table) ApprovalRequestsOf(user string) (all []*ApprovalRequest) {
	for _, held := range t.requestsByUser.get(user) {
		all = append(all, held.value.ApprovalRequest)
	}
	return all
}
