package access

import "time"

// DecideIgnoringOffers is Decide for the commands. Its refusal describes the grant that came closest, which an offer would hide.
func (t *Table) DecideIgnoringOffers(req Request, now time.Time) Verdict {
	verdict := t.Decide(req, now)
	if verdict.Offer == nil {
		return verdict
	}
	s, _ := t.loginStateOf(req.Login, now)
	s.asked = req.Target
	closest := s.decideDial(req)
	if closest.Pattern == "" { // the offer's reason is then the more useful one
		closest.Reason, closest.ConfigMap = verdict.Reason, verdict.ConfigMap
	}
	return closest
}

// AsIfApproved returns a copy of the entry that needs no approval.
func (e *Entry) AsIfApproved() *Entry {
	approved := *e
	approved.Approval = nil
	return &approved
}
