package edit

import (
	"errors"
	"maps"
	"regexp"
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Revocation is what to remove from a user or a group. With no Targets and no Groups, it removes everything.
type Revocation struct {
	Subject access.Subject
	Targets []string
	Groups  []string
}

// Revoke adds a revocation to the draft. It changes nobody else's access, and lifts no restriction.
func (d *Draft) Revoke(r Revocation) error {
	if r.Subject.Group && r.Groups != nil {
		return errors.New("a group cannot be a member of a group")
	}
	if err := checkGroups(r.Groups); err != nil {
		return err
	}
	keys := d.keysOf(r.Subject)
	for _, group := range r.Groups {
		d.leaveGroup(r.Subject.Name, group)
	}
	if r.Targets != nil {
		if err := d.revokeTargets(r.Subject, r.Targets); err != nil {
			return err
		}
	} else if r.Groups == nil {
		d.revokeAll(r.Subject)
	}
	if !r.Subject.Group {
		d.noteOtherNames(keys)
	}
	if d.touched == nil && d.Skipped == nil {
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
	d.removeGrants(subject, func(access.Action, string) bool { return true })
	if login := d.askLogin(subject); login.Allowed && !subject.Group {
		d.note("%s can still log in, through %s (%s stops that)", subject, login.ConfigMap, d.Location.lockCommand(subject))
		d.noteRemaining(subject, func(access.Action, access.Pattern) bool { return true })
	}
}

// revokeTargets removes the grants that one of the patterns covers completely.
func (d *Draft) revokeTargets(subject access.Subject, targets []string) error {
	patterns := map[access.Action][]access.Pattern{}
	for _, target := range targets {
		dial, dialErr := access.ParsePattern(target, access.Dial)
		if dialErr == nil {
			patterns[access.Dial] = append(patterns[access.Dial], dial)
		}
		if listen, err := access.ParsePattern(target, access.Listen); err == nil {
			patterns[access.Listen] = append(patterns[access.Listen], listen)
		} else if dialErr != nil {
			return dialErr
		}
	}
	d.removeGrants(subject, func(action access.Action, text string) bool {
		granted, err := access.ParsePattern(text, action)
		return err == nil && slices.ContainsFunc(patterns[action], func(p access.Pattern) bool { return p.Covers(granted, action) })
	})
	d.noteRemaining(subject, func(action access.Action, granted access.Pattern) bool {
		return slices.ContainsFunc(patterns[action], func(p access.Pattern) bool { return p.Overlaps(granted, action) })
	})
	for _, target := range targets {
		if q := (catalog.Question{User: subject.Name, At: d.now}); !subject.Group && q.SetTarget(target, false) == nil {
			if answer := d.catalog().Ask(q); !answer.Allowed && answer.Depends != nil {
				d.note("whether %s can still dial %s depends on %s", subject, target, answer.Depends[0])
			}
		}
	}
	return nil
}

func (d *Draft) noteRemaining(subject access.Subject, matters func(access.Action, access.Pattern) bool) {
	for _, entry := range d.catalog().EntriesFor(subject) {
		for _, action := range []access.Action{access.Dial, access.Listen} {
			for _, pattern := range entry.Grants(action) {
				if matters(action, pattern) && (entry.Expires.IsZero() || d.now.Before(entry.Expires)) {
					d.note("%s can still %s %s, which %s grants to %s", subject, action, pattern.Text, entry.ConfigMap, entry.Subject)
				}
			}
		}
	}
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
