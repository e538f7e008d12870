package amend

import (
	"maps"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/catalog"
	"github.com/postern-dev/postern/internal/config"
)

func lockData(subject access.Subject) map[string]string {
	return map[string]string{access.AllowsKey: subjectKey(subject) + ":\n  locked: true\n"}
}

// Lock uses a ConfigMap of its own, which nothing that syncs the others puts back.
func (d *Draft) Lock(subject access.Subject) {
	data := lockData(subject)
	name := d.claim(nameOf(subject.String(), "lock"), func(cm *corev1.ConfigMap) bool { return maps.Equal(cm.Data, data) })
	if c := d.catalog(); !subject.Group && c.KeysOf(subject.Name) == nil {
		d.note("%s has no key%s", subject, c.SuggestUser(subject.Name))
	} else if subject.Group && !c.HasMembers(subject.Name) {
		d.note("no key belongs to %s", subject)
	}
	d.put(name, config.Allows, data)
}

// Unlock deletes what Lock made, and no other restriction.
func (d *Draft) Unlock(subject access.Subject) {
	for _, entry := range d.catalog().EntriesOf(subject) {
		if cm := d.is[entry.ConfigMap]; cm != nil && maps.Equal(cm.Data, lockData(subject)) {
			d.set(cm.Name, nil)
		} else if entry.Locked {
			d.leaveUndone("%s is still locked by %s, which postern lock did not write: edit it by hand", subject, entry.ConfigMap)
		}
	}
	if !subject.Group && d.Undone == nil {
		if login := d.catalog().Ask(catalog.Question{User: subject.Name, Action: access.LogIn, At: d.now}); !login.Allowed {
			d.note("%s still cannot log in: %s", subject, login.Reason)
		}
	}
}
