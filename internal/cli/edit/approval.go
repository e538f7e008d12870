package edit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// An Approval is the field approval of an entry. There is none if By is nil. Max and Count are zero for their defaults.
type Approval struct {
	By    []string
	Max   time.Duration
	Count int
}

// field spells equal terms alike, so that a repeated grant finds its ConfigMap.
func (a Approval) field() string {
	var by []string
	for _, name := range a.By {
		by = append(by, strings.TrimSpace(name))
	}
	slices.Sort(by)
	text := "by: " + flowList(slices.Compact(by)...) + ", max: " + access.FormatPeriod(cmp.Or(a.Max, access.DefaultApprovalMax))
	if a.Count > 1 {
		text += fmt.Sprintf(", count: %d", a.Count)
	}
	return access.ApprovalField + ": {" + text + "}"
}

// approvalFlagOf returns a prefix for a problem that one of the flags for an approval has caused, or "".
func approvalFlagOf(problem configmap.Problem) string {
	for suffix, flag := range map[string]string{"": "by", ".by": "by", ".max": "max", ".count": "count"} {
		if strings.HasSuffix(problem.Path, "."+access.ApprovalField+suffix) {
			return "--approval-" + flag + ": "
		}
	}
	return ""
}

// noteOnOffer warns of what keeps a new entry's approval from having the intended effect. Entries add up, so it narrows no other.
func (d *Draft) noteOnOffer(offer *access.Entry) {
	c := d.catalog()
	for _, warning := range c.ApproverWarnings(offer) {
		d.note("--approval-by: %s", warning)
	}
	if old := d.Inventory.FirstRelease; old != nil {
		d.note("nothing can be asked for on the replicas of the first release, which take %s as invalid: %s",
			offer.ConfigMap, strings.Join(old, ", "))
	}
	what := revoked{table: c.Table, dial: offer.Dial}
	if offer.Services != nil {
		what.selector = offer.Services[0]
	}
	for _, entry := range d.unexpiredEntries(offer.Subject) {
		for _, grant := range what.overlappingIn(entry) {
			switch {
			case entry.Approval == nil:
				d.note("%s needs no approval for %s, which %s grants to %s", offer.Subject, grant, entry.ConfigMap, entry.Subject)
			case entry.ConfigMap != offer.ConfigMap:
				d.note("%s can also ask for %s with %s, which %s offers to %s",
					offer.Subject, grant, entry.Approval.Needs(), entry.ConfigMap, entry.Subject)
			}
		}
	}
}

// overlappingIn returns the text of an entry's grants to dial that share a target with r.
func (r *revoked) overlappingIn(entry *access.Entry) (grants []string) {
	for _, pattern := range entry.Dial {
		if r.overlapsPattern(access.Dial, pattern) {
			grants = append(grants, pattern.Text)
		}
	}
	for _, selector := range entry.Services {
		if r.overlapsSelection(selectionOf(selector)) {
			grants = append(grants, selector.String())
		}
	}
	return grants
}

// coversTarget reports whether the target of a request is among what is revoked, by any name or address of its Service.
func (r *revoked) coversTarget(text string) bool {
	target, err := address.Parse(text)
	if err != nil {
		return false
	}
	if ref := r.table.RefOf(target); ref.IsValid() {
		if svc := r.table.LookupService(ref.Service); svc != nil && r.coversPort(svc, target.Port) {
			return true
		}
	}
	return r.coversPattern(access.Dial, text)
}

// endRequests ends a user's requests and approvals for the wanted targets. Those under a group's entry would outlast the user's own.
func (d *Draft) endRequests(user access.Subject, wanted func(target string) bool) {
	c := d.catalog()
	if err := c.SignInsErr(); err != nil && c.HasOffers() {
		d.skip("requests and approvals of %s may not have ended: %v", user, err)
	}
	left := maps.Clone(d.Inventory.SignIns.Requests)
	for _, r := range c.Requests(user.Name, d.now) {
		if r.Unclosed && wanted(r.Target) {
			d.EndedRequests = append(d.EndedRequests, r)
			delete(left, r.Record)
		}
	}
	if d.EndedRequests != nil {
		d.Inventory.SignIns.Requests, d.parsed = left, nil
	}
}

// noteApprovalsGiven warns of the approvals that outlast their approver's access.
func (d *Draft) noteApprovalsGiven(user access.Subject) {
	for _, r := range d.catalog().Requests("", d.now) {
		gave := slices.ContainsFunc(r.Approvers, func(name string) bool { return strings.EqualFold(name, user.Name) })
		if gave && (r.State == access.Approved || r.State == access.Pending) {
			d.note("%s's approval of %s's request %s for %s still counts (%s stops that)",
				user, r.User, r.ID, r.Target, d.Location.lockCommand(user))
		}
	}
}

// An Ending is a record to delete.
type Ending struct{ Record, Description string }

// Endings returns the sign-ins and the requests to end.
func (d *Draft) Endings() (endings []Ending) {
	for _, s := range d.Ended {
		endings = append(endings, Ending{s.Record, fmt.Sprintf("the sign-in of %s with %s, for the key %s", s.User, s.Issuer, s.Key)})
	}
	for _, r := range d.EndedRequests {
		endings = append(endings, Ending{r.Record, fmt.Sprintf("the request %s of %s for %s, with any approval", r.ID, r.User, r.Target)})
	}
	return endings
}

// canStill is the verb for what an entry leaves to its subject.
func canStill(entry *access.Entry) string {
	if entry.Approval != nil {
		return "can still ask to"
	}
	return "can still"
}
