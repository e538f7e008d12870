package edit

import (
	"cmp"
	"errors"
	"maps"
	"regexp"
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Revocation is what to remove from a user or a group. With no Targets, Selection or Groups, it removes everything.
type Revocation struct {
	Subject   access.Subject
	Targets   []string
	Selection Selection
	Groups    []string
}

// EndsSignIns reports whether it removes everything from a user.
func (r Revocation) EndsSignIns() bool {
	return !r.Subject.Group && r.Targets == nil && r.Selection.Selector == "" && r.Groups == nil
}

// EndsRequests reports whether it ends some or all of a user's requests and approvals.
func (r Revocation) EndsRequests() bool {
	return r.EndsSignIns() || !r.Subject.Group && (r.Targets != nil || r.Selection.Selector != "")
}

// Revoke adds a revocation to the draft. It changes nobody else's access, and lifts no restriction.
func (d *Draft) Revoke(r Revocation) error {
	if r.Subject.Group && r.Groups != nil {
		return errors.New("a group cannot be a member of a group")
	}
	if err := cmp.Or(checkGroups(r.Groups), r.Selection.check()); err != nil {
		return err
	}
	keys := d.keysOf(r.Subject)
	for _, group := range r.Groups {
		d.leaveGroup(r.Subject.Name, group)
	}
	if r.Targets != nil || r.Selection.Selector != "" {
		if err := d.revokeSome(r); err != nil {
			return err
		}
	} else if r.Groups == nil {
		d.revokeAll(r.Subject)
	}
	if !r.EndsSignIns() && !r.Subject.Group {
		d.noteSignIns(r)
	}
	if !r.Subject.Group {
		d.noteOtherNames(keys)
	}
	if d.touched == nil && d.Endings() == nil && d.Skipped == nil {
		d.noteIfUnknown(r.Subject)
		if r.Subject.Group && d.Notes == nil && d.catalog().EntriesOf(r.Subject) == nil {
			d.note("no ConfigMap grants anything to %s", r.Subject)
		}
	}
	if d.Skipped != nil || slices.ContainsFunc(d.Changes(), func(c Change) bool { return c.Was != nil && gitOpsTool(c.Was) != "" }) {
		d.note("%s blocks their logins in the meantime", d.Location.lockCommand(r.Subject))
	}
	return nil
}

func (d *Draft) revokeAll(subject access.Subject) {
	if !subject.Group {
		d.removeKeys(subject.Name, "")
	}
	d.removeGrants(subject, everyGrant)
	if subject.Group {
		return
	}
	d.endSignIns(subject)
	d.endRequests(subject, func(string) bool { return true })
	d.noteApprovalsGiven(subject)
	if login := d.catalog().Ask(catalog.Question{User: subject.Name, Action: access.LogIn, At: d.now}); login.Allowed {
		if d.peerConfigMapsOf(subject) != "" {
			d.noteStillAdmitted(subject)
		}
		if d.catalog().Item(login.ConfigMap).Peer == nil {
			d.note("%s can still log in, through %s (%s stops that)", subject, login.ConfigMap, d.Location.lockCommand(subject))
		}
		d.noteRemaining(subject, func(access.Action, access.Pattern) bool { return true })
		d.noteRemainingSelectors(subject, everyGrant.selection)
	} else {
		d.noteStillDialled(subject)
	}
}

// revokeSome removes the grants that one of the targets, or the selection, covers completely. It then notes what still gives access.
func (d *Draft) revokeSome(r Revocation) error {
	targets, err := d.expandTargets(r.Targets, catalog.AllPorts)
	if err != nil {
		return err
	}
	what := revoked{table: d.catalog().Table}
	if err := what.addTargets(targets); err != nil {
		return err
	}
	if r.Selection.Selector != "" {
		if what.selector, err = d.parseSelection(r.Selection); err != nil {
			return err
		}
	}
	d.removeGrants(r.Subject, removal{what.coversPattern, what.coversSelection})
	if r.EndsRequests() {
		d.endRequests(r.Subject, what.coversTarget)
	}

	d.noteRemaining(r.Subject, what.overlapsPattern)
	d.noteRemainingSelectors(r.Subject, what.overlapsSelection)
	d.noteOpenServices(r.Subject, what)
	for _, target := range targets {
		d.noteUncertain(r.Subject, target)
	}
	if what.selector != nil {
		d.noteUncertainSelector(r.Subject, what.selector)
	}
	return nil
}

// revoked is what a revocation names.
type revoked struct {
	table        *access.Table // for the spellings of Services
	dial, listen []access.Pattern
	selector     *access.ServiceGrant // or nil
}

func (r *revoked) addTargets(targets []string) error {
	for _, target := range targets {
		dial, dialErr := access.ParsePattern(target, access.Dial)
		if dialErr == nil {
			r.dial = append(r.dial, dial)
		}
		if listen, err := access.ParsePattern(target, access.Listen); err == nil {
			r.listen = append(r.listen, listen)
		} else if dialErr != nil {
			return dialErr
		}
	}
	return nil
}

func (r *revoked) coversPattern(action access.Action, text string) bool {
	granted, err := access.ParsePattern(text, action)
	if action == access.Listen {
		return err == nil && slices.ContainsFunc(r.listen, func(p access.Pattern) bool { return p.Covers(granted, action) })
	}
	return err == nil && slices.ContainsFunc(r.dial, func(p access.Pattern) bool { return r.table.CoversAnySpelling(p, granted) })
}

func (r *revoked) overlapsPattern(action access.Action, granted access.Pattern) bool {
	if action == access.Listen {
		return slices.ContainsFunc(r.listen, func(p access.Pattern) bool { return p.Overlaps(granted, action) })
	}
	return slices.ContainsFunc(r.dial, func(p access.Pattern) bool { return r.table.OverlapsAnySpelling(p, granted) })
}

// coversSelection also holds if a target covers every port of every Service of the namespace.
func (r *revoked) coversSelection(s Selection) bool {
	return r.selector != nil && selectionOf(r.selector).covers(s) || r.coversPattern(access.Dial, "*."+s.Namespace+".svc:*")
}

func (r *revoked) overlapsSelection(s Selection) bool {
	return r.selector != nil && selectionOf(r.selector).sameServices(s) || r.coversSelection(s)
}

// coversPort reports whether a port of a Service is among what is revoked.
func (r *revoked) coversPort(svc *service.Service, port uint16) bool {
	return r.selector != nil && r.table.Opens(r.selector, svc, port) ||
		slices.ContainsFunc(r.dial, func(p access.Pattern) bool { return r.table.CoversService(p, svc.Name, port) })
}

// noteIfInvalid warns of an invalid ConfigMap that could grant access to name once it is fixed.
func (d *Draft) noteIfInvalid(item catalog.Item, name string) {
	cm := d.is[item.Name]
	if cm == nil || !configmap.Invalid(item.Problems) {
		return
	}
	named := regexp.MustCompile(`(^|[^\w.@-])` + regexp.QuoteMeta(name) + `($|[^\w.@+-])`)
	if slices.ContainsFunc(slices.Collect(maps.Values(cm.Data)), named.MatchString) {
		d.note("%s is invalid and names %s: fixing it may restore their access", item.Name, name)
	}
}
