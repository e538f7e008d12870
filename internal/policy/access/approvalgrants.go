package access

// This file finds the approval that lets a login use an entry, and tells a login without one that it may ask.

import (
	"fmt"
	"slices"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// maxOffersTried bounds the further decisions that one refusal causes.
const maxOffersTried = 8

// approvalFor returns the approval that lasts longest of those that cover the request being decided and meet an entry's terms, or nil.
func (s *loginState) approvalFor(entry *Entry) (found *heldRequest) {
	latest := s.now
	for _, item := range s.requestsByUser.get(s.login.User) {
		r := item.value
		if r.State == Approved && r.Deadline().After(latest) && s.isAskedFor(r.target) && s.checkTerms(r.ApprovalRequest, entry.Approval) == nil {
			found, latest = r, r.Deadline()
		}
	}
	return found
}

// isAskedFor reports whether the target of a request for approval covers the request that is being decided.
func (s *loginState) isAskedFor(target address.Address) bool {
	return target == s.asked || target.Port == s.asked.Port && s.refCovers(s.RefOf(target), s.ref)
}

// refCovers reports whether two names lead to the same Service or pod, or the first to a headless Service and the second to its pod.
func (t *Table) refCovers(outer, inner service.Ref) bool {
	if !outer.IsValid() || !inner.IsValid() || outer.Service != inner.Service {
		return false
	}
	svc := t.LookupService(outer.Service)
	return outer.Pod == inner.Pod || outer.Pod == "" && svc != nil && svc.Headless
}

// checkTerms returns an error unless a request is within the terms, and has enough approvals from people who are not locked.
func (t *Table) checkTerms(r *ApprovalRequest, terms *ApprovalTerms) error {
	if r.Period() > terms.Max {
		return fmt.Errorf("at most %s may be asked for", FormatPeriod(terms.Max))
	}
	if err := t.checkPerson(r.Requester); err != nil {
		return err
	}
	missing, cause := terms.Count, error(nil)
	for _, approver := range r.Approvers {
		if err := t.checkPerson(approver); err != nil {
			cause = fmt.Errorf("its approver is locked out: %w", err)
		} else if terms.names(approver) {
			missing--
		}
	}
	switch {
	case missing <= 0:
		return nil
	case cause != nil:
		return cause
	}
	return fmt.Errorf("it needs %s", terms.Needs())
}

// withOffer completes a verdict that does not allow a dial, if the user could ask for the target.
func (s *loginState) withOffer(req Request, verdict Verdict) Verdict {
	for _, entry := range s.offered {
		supposed := s.supposeApproved(req, entry)
		if !supposed.Refused() {
			verdict.Offer, verdict.ConfigMap, verdict.Subject = entry, entry.ConfigMap, entry.Subject
			verdict.Reason, verdict.redactedReason = s.offerReason(entry), ""
			if supposed.IfService != nil && supposed.Outcome == RefusedByName {
				supposed = *supposed.IfService
			}
			verdict.Pattern, verdict.Condition, verdict.ConditionErr = supposed.Pattern, supposed.Condition, nil
			return verdict
		}
		if supposed.urgency() > verdict.urgency() && supposed.redactedReason == "" {
			verdict.Reason, verdict.ConfigMap = supposed.Reason, supposed.ConfigMap
		}
	}
	return verdict
}

// noteOffer remembers an entry that would have matched with an approval.
func (s *loginState) noteOffer(entry *Entry) {
	if len(s.offered) < maxOffersTried && !slices.Contains(s.offered, entry) {
		s.offered = append(s.offered, entry)
	}
}

// supposeApproved decides a dial as if an entry were the login's only one, and needed no approval.
func (s *loginState) supposeApproved(req Request, entry *Entry) Verdict {
	s.supposed = entry
	defer func() { s.supposed = nil }()
	return s.decide(req)
}

// offerReason says why an offer does not grant the target yet, or any more.
func (s *loginState) offerReason(entry *Entry) string {
	reason := "it needs " + entry.Approval.Needs()
	for _, item := range s.requestsByUser.get(s.login.User) {
		r := item.value
		closed := r.ClosedAt(s.now)
		switch {
		case !s.isAskedFor(r.target):
		case closed != nil:
			reason = closed.Reason
		case r.State == Pending:
			return fmt.Sprintf("the request %s is waiting for %s", r.ID, entry.Approval.Needs())
		default:
			if err := s.checkTerms(r.ApprovalRequest, entry.Approval); err != nil {
				reason = r.EndedBecause(err.Error()).Reason
			}
		}
	}
	return reason
}
