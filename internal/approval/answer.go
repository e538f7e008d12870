package approval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
)

// errUnchanged stops a write that would change nothing.
var errUnchanged = errors.New("the request is in that state already")

// Approve adds an approval. If it is the last that was needed, the access works when Approve returns.
func (s *Service) Approve(ctx context.Context, who Caller, id, remark string) (View, error) {
	var last access.ApprovalRequest
	held, err := s.answer(ctx, who, id, &remark, func(r *access.ApprovalRequest, standing access.Standing) error {
		table, now := s.table(), time.Now().UTC()
		person, err := table.ApproverOf(who.Login, now)
		if err == nil {
			err = cmp.Or(table.CheckAnswer(person, r, standing), s.checkReady())
		}
		if last = *r; err != nil {
			return err
		}
		repeated := table.HasApproved(person, r)
		if r.State == access.Approved || repeated && !standing.Met {
			return errUnchanged
		}
		if !repeated {
			r.Approvers = append(slices.Clip(r.Approvers), person)
		}
		if standing, _ := table.StandingOf(r, now); standing.Met {
			r.State, r.Granted = access.Approved, now
		}
		return nil
	})
	unchanged := errors.Is(err, errUnchanged)
	if unchanged { // another approver was first, perhaps a moment ago, and this one is promised working access too
		held, err = s.records.Read(ctx, s.nameOf(last.ID))
		if err == nil && held.Request() == nil {
			err = s.unknown(last.ID)
		}
	}
	if err != nil {
		return View{}, err
	}
	r := held.Request()
	if !unchanged {
		s.record(format.RequestApproved, r, who, remark)
	}
	view := s.viewOf(r, who)
	view.Unconfirmed = s.awaitEnforced(ctx, held, func(now *access.ApprovalRequest) bool {
		return now.State != access.Pending || r.State == access.Pending && len(now.Approvers) >= len(r.Approvers)
	})
	return view, nil
}

// Reject closes a pending request. One approver is enough for that, whatever the count.
func (s *Service) Reject(ctx context.Context, who Caller, id, remark string) (View, error) {
	return s.close(ctx, who, id, remark, access.Rejected, func(r *access.ApprovalRequest, standing access.Standing) error {
		person, err := s.table().ApproverOf(who.Login, time.Now())
		if err == nil {
			err = s.table().CheckAnswer(person, r, standing)
		}
		if err == nil && r.State == access.Approved {
			err = fmt.Errorf("the request %s is approved already (withdraw ends it)", r.ID)
		}
		return err
	})
}

// Withdraw closes a request or an approval. The requester may do that, and once it is approved so may an approver. Its streams are cut when
// Withdraw returns.
func (s *Service) Withdraw(ctx context.Context, who Caller, id, remark string) (View, error) {
	return s.close(ctx, who, id, remark, access.Withdrawn, func(r *access.ApprovalRequest, standing access.Standing) error {
		isApprover := s.isApprover(who, r, standing)
		switch {
		case who.User == r.Requester.User || isApprover && r.State == access.Approved:
			return nil
		case isApprover:
			return fmt.Errorf("the request %s is %s's, and is not approved yet (reject closes it)", r.ID, r.Requester.User)
		}
		return fmt.Errorf("only its requester and its approvers may withdraw the request %s", r.ID)
	})
}

// isApprover reports whether a caller has approved a request, or may answer it.
func (s *Service) isApprover(who Caller, r *access.ApprovalRequest, standing access.Standing) bool {
	person, err := s.table().ApproverOf(who.Login, time.Now())
	return err == nil && (slices.Contains(r.ApproverNames(), who.User) || s.table().CheckAnswer(person, r, standing) == nil)
}

// close stores the final state before it deletes the record, so that every replica learns how the request ended.
func (s *Service) close(ctx context.Context, who Caller, id, remark string, state access.RequestState,
	check func(*access.ApprovalRequest, access.Standing) error,
) (View, error) {
	held, err := s.answer(ctx, who, id, &remark, func(r *access.ApprovalRequest, standing access.Standing) error {
		err := check(r, standing)
		r.State, r.ClosedBy, r.Remark = state, who.User, remark
		return err
	})
	if err != nil {
		return View{}, err
	}
	r, event := held.Request(), format.RequestWithdrawn
	if state == access.Rejected {
		event = format.RequestRejected
	}
	s.record(event, r, who, remark)
	deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	_ = s.records.Delete(deleting, held) // it grants nothing any more, and the leader deletes a leftover
	view := s.viewOf(r, who)
	view.Unconfirmed = s.awaitEnforced(ctx, held, func(now *access.ApprovalRequest) bool { return now.State == state })
	return view, nil
}

// answer lets change edit an open request. It tidies the remark first.
func (s *Service) answer(ctx context.Context, who Caller, id string, remark *string,
	change func(*access.ApprovalRequest, access.Standing) error,
) (held *records.Held, err error) {
	id = strings.ToLower(id)
	if !record.IsRequestID(id) {
		return nil, fmt.Errorf("%.80q is not the ID of a request, which has 8 letters and digits (requests lists them)", id)
	}
	if *remark, err = tidyReason(*remark); err != nil {
		return nil, err
	}
	var target string
	held, err = s.edit(ctx, who, id, func(current *access.ApprovalRequest) (access.ApprovalRequest, error) {
		if current == nil {
			return access.ApprovalRequest{}, s.unknown(id)
		}
		r := *current
		target = r.Target
		standing, closed := s.table().StandingOf(&r, time.Now())
		if closed != nil && (who.User != r.Requester.User || r.ClosedAt(time.Now()) != nil) {
			return r, closed
		}
		err := change(&r, standing) // the requester may withdraw what only seems closed to a replica that is behind
		return r, err
	})
	if errors.As(err, new(refusal)) && !errors.Is(err, errUnchanged) {
		return nil, s.refuse(who, target, err)
	}
	return held, err
}

// unknown is the error for a request that is not stored.
func (s *Service) unknown(id string) error {
	if known, closed := s.outcomes.of(id); closed {
		return known.Closed
	}
	return fmt.Errorf("there is no open request %s (requests lists them)", id)
}
