package edit

import (
	"maps"
	"slices"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

// endSignIns ends a user's sign-ins in any letter case, because the provider chooses the case.
func (d *Draft) endSignIns(user access.Subject) {
	c := d.catalog()
	if err := c.SignInsErr(); err != nil && c.HasIssuer() {
		d.skip("sign-ins of %s may not have ended: %v", user, err)
	}
	d.Ended = c.SignIns(user.Name, d.now)
	d.Inventory.SignIns.ByRecord, d.parsed = maps.Clone(d.Inventory.SignIns.ByRecord), nil
	for _, ended := range d.Ended {
		delete(d.Inventory.SignIns.ByRecord, ended.Record)
		if ended.User != user.Name && slices.ContainsFunc(c.EntriesOf(access.Subject{Name: ended.User}), (*access.Entry).HasGrants) {
			d.note("the grants of %s are kept, because only that exact name revokes them", ended.User)
		}
	}
	q := catalog.Question{User: user.Name, Action: access.LogIn, At: d.now, Groups: []string{}}
	if !d.catalog().MaySignIn(user) || d.catalog().CheckSupposed(q.Groups) == nil && !d.catalog().Ask(q).Allowed {
		return
	}
	again := ""
	if len(d.Ended) > 0 {
		again = " again"
	}
	d.note("%s can sign in%s if a provider lets them, and then has the grants of their groups (%s stops that)",
		user, again, d.Location.lockCommand(user))
}

// noteSignIns says what a revocation of targets or groups leaves to the user's provider.
func (d *Draft) noteSignIns(r Revocation) {
	c := d.catalog()
	if err := c.SignInsErr(); err != nil && c.HasIssuer() {
		d.note("cannot tell what the sign-ins of %s still allow: %v", r.Subject, err)
	}
	for _, s := range c.SignIns(r.Subject.Name, d.now) {
		for _, group := range r.Groups {
			if s.Admits && slices.Contains(s.Groups, group) {
				d.note("the issuer %s still puts %s in group:%s (remove them from it at the provider)", s.Issuer, s.User, group)
			}
		}
	}
}

// noteDisplacedSignIns warns of the sign-ins that end because a ConfigMap now lists their name.
func (d *Draft) noteDisplacedSignIns(before []catalog.SignInState) {
	for _, s := range before {
		if _, err := d.catalog().Table.SignInOf(s.Key, d.now); err != nil && s.Admits {
			d.note("this ends the sign-ins of %s: %v", s.User, err)
		}
	}
}

// questionAbout supposes a sign-in for a provider's user who has none, so that only other obstacles are reported.
func (d *Draft) questionAbout(user access.Subject, action access.Action) catalog.Question {
	c, q := d.catalog(), catalog.Question{User: user.Name, Action: action, At: d.now}
	signedIn := slices.ContainsFunc(c.SignIns(user.Name, d.now), func(s catalog.SignInState) bool { return s.Admits && s.User == user.Name })
	if !signedIn && c.MaySignIn(user) {
		q.Groups = []string{}
	}
	return q
}
