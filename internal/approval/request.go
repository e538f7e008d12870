package approval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/record"
)

// The limits on requests. Concurrent requests at several replicas may exceed them slightly.
const (
	maxPendingPerUser, maxOpenPerUser, maxOpen = 10, 100, 10_000
	// Each request causes a message to the approvers.
	requestsPerMinute, requestBurst = 10, 30
	// MaxReason is in characters.
	MaxReason = 250
)

// DefaultPeriod is asked for if the request names no time, and the offer allows it.
const DefaultPeriod = time.Hour

// A Wish is what a user asks for.
type Wish struct {
	Target string
	Period time.Duration // zero for the default
	Reason string
}

// Request stores a request. One that needs only a reason is approved at once, and works when Request returns. Repeating a request returns
// the one that exists, so that a script can be run again.
func (s *Service) Request(ctx context.Context, who Caller, wish Wish) (View, error) {
	user := strings.ToLower(who.User)
	s.requesting.LockKey(user)
	defer func() { _ = s.requesting.UnlockKey(user) }() // it cannot fail
	r, err := s.prepare(who, wish)
	if err != nil {
		return View{}, s.refuse(who, wish.Target, err)
	}
	if existing := s.findSame(&r); existing != nil {
		return s.viewOf(existing, who), nil
	}
	if err := s.checkRoom(who.User); err != nil {
		metrics.Limited.WithLabelValues("requests").Inc()
		return View{}, s.refuse(who, wish.Target, err)
	}
	held, err := s.edit(ctx, who, r.ID, func(current *access.ApprovalRequest) (access.ApprovalRequest, error) {
		if current != nil {
			return r, errors.New("the request's ID is taken (try again)")
		}
		return r, nil
	})
	if err != nil {
		return View{}, err
	}
	s.record(format.Request, &r, who, r.Reason)
	if r.State == access.Approved {
		s.record(format.RequestApproved, &r, who, "the entry asks only for a reason")
	}
	view := s.viewOf(&r, who)
	view.Unconfirmed = s.awaitEnforced(ctx, held, func(*access.ApprovalRequest) bool { return true })
	return view, nil
}

// refuse audits a refusal, and returns it.
func (s *Service) refuse(who Caller, target string, err error) error {
	s.audit.RefuseRequest(who.User, who.Fingerprint, who.RemoteAddr, target, err)
	return err
}

// prepare returns the request that a wish amounts to, unless it would be refused.
func (s *Service) prepare(who Caller, wish Wish) (r access.ApprovalRequest, err error) {
	target, err := address.Parse(wish.Target)
	if err != nil {
		return r, err
	}
	reason, err := tidyReason(wish.Reason)
	if err == nil && reason == "" {
		err = errors.New("a request needs a reason")
	}
	if err := cmp.Or(err, s.checkReady()); err != nil {
		return r, err
	}
	now, table := time.Now().UTC(), s.table()
	offers, err := table.Offers(who.Login, target, now)
	if err != nil {
		verdict := table.Decide(access.Request{Login: who.Login, Action: access.Dial, Target: target}, now)
		if verdict.Allowed() || verdict.Outcome == access.AllowedByName {
			err = fmt.Errorf("%s may reach %s already, and needs no approval", who.User, target)
		}
		return r, err
	}
	longest := slices.MaxFunc(offers, func(a, b *access.Entry) int { return cmp.Compare(a.Approval.Max, b.Approval.Max) })
	period := cmp.Or(wish.Period, min(DefaultPeriod, longest.Approval.Max))
	if period > longest.Approval.Max {
		return r, fmt.Errorf("%s is too long: %s may be asked for %s at most (max in %s)", access.FormatPeriod(period), target,
			access.FormatPeriod(longest.Approval.Max), longest.ConfigMap)
	}
	r = access.ApprovalRequest{
		ID: record.NewRequestID(), Requester: table.PersonOf(who.Login, now), Target: target.String(), Seconds: int64(period / time.Second),
		Reason: reason, Since: now, State: access.Pending,
	}
	standing, closed := table.StandingOf(&r, now)
	if closed != nil {
		return r, closed
	}
	if standing.Met {
		r.State, r.Granted = access.Approved, now
	}
	return r, nil
}

// tidyReason makes a reason one line. What else could control a terminal or a chat is escaped where it is shown.
func tidyReason(text string) (string, error) {
	text = strings.Join(strings.Fields(strings.ToValidUTF8(text, "\ufffd")), " ")
	if length := utf8.RuneCountInString(text); length > MaxReason {
		return "", fmt.Errorf("the reason has %d characters, and may have %d", length, MaxReason)
	}
	return text, nil
}

// findSame leaves out an approval that is more than half over, so that it can be renewed in time.
func (s *Service) findSame(r *access.ApprovalRequest) *access.ApprovalRequest {
	table := s.table()
	for _, other := range table.ApprovalRequestsOf(r.Requester.User) {
		if other.Target != r.Target || other.Seconds != r.Seconds || other.Reason != r.Reason {
			continue
		}
		standing, closed := table.StandingOf(other, r.Since)
		if closed == nil && !standing.Suspended && (other.State == access.Pending || r.Since.Sub(other.Granted) < other.Period()/2) {
			return other
		}
	}
	return nil
}

func (s *Service) checkRoom(user string) error {
	pending, open, table := 0, 0, s.table()
	for _, r := range table.ApprovalRequestsOf(user) {
		if r.ClosedAt(time.Now()) != nil {
			continue
		}
		open++
		if r.State == access.Pending {
			pending++
		}
	}
	switch {
	case pending >= maxPendingPerUser:
		return fmt.Errorf("%s has %d requests that wait for an answer, which is the limit (withdraw one)", user, pending)
	case open >= maxOpenPerUser:
		return fmt.Errorf("%s has %d requests and approvals, which is the limit (withdraw one)", user, open)
	case table.CountApprovalRequests() >= maxOpen:
		return fmt.Errorf("the gateway has %d requests and approvals, which is its limit", maxOpen)
	case !s.newRequests.Of(strings.ToLower(user)).Allow():
		return fmt.Errorf("%s has made too many requests, and may make %d in a minute", user, requestsPerMinute)
	}
	return nil
}

// Await returns a request once it is no longer pending. If it is approved, it works by then.
func (s *Service) Await(ctx context.Context, who Caller, id string) (View, error) {
	// The record of a lapsed request is deleted only by a leader that can reach the API server, so its deadline ends the wait too.
	last, waiting := s.table().ApprovalRequest(s.nameOf(id)), ctx
	if last != nil {
		var cancel context.CancelFunc
		waiting, cancel = context.WithDeadline(ctx, last.Deadline())
		defer cancel()
	}
	s.records.WaitUntil(waiting, func() bool {
		last = cmp.Or(s.table().ApprovalRequest(s.nameOf(id)), last)
		_, closed := s.outcomes.of(id)
		return closed || last != nil && last.State != access.Pending
	})
	if known, closed := s.outcomes.of(id); closed {
		return known.view(), nil
	}
	if last == nil || ctx.Err() != nil {
		return View{}, fmt.Errorf("stopped waiting for the request %s, which stays open: %w", id, context.Cause(ctx))
	}
	view := s.viewOf(last, who)
	if held := s.records.Get(s.nameOf(id)); held.Request() != nil && view.State == access.Approved {
		view.Unconfirmed = s.awaitEnforced(ctx, held, isApproved)
	}
	return view, nil
}

func isApproved(r *access.ApprovalRequest) bool { return r.State != access.Pending }
