package edit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func lockData(subject access.Subject) map[string]string {
	return map[string]string{access.AllowsKey: subjectKey(subject) + ":\n  locked: true\n"}
}

// Lock uses a ConfigMap of its own, which nothing that syncs the others puts back.
func (d *Draft) Lock(subject access.Subject) {
	data := lockData(subject)
	name := d.claim([]string{subject.String(), "lock"}, func(cm *corev1.ConfigMap) bool { return maps.Equal(cm.Data, data) })
	keys := d.keysOf(subject)
	switch unknown := d.catalog().Unknown(subject, d.Location.Name); {
	case unknown != "":
		d.note("%s", unknown)
	case len(keys) == 0 && subject.Group:
		d.note("no key belongs to %s%s", subject, d.catalog().SuggestGroup(subject.Name))
	case len(keys) == 0:
		d.note("%s has no key%s", subject, d.catalog().SuggestUser(subject.Name))
	}
	d.put(name, configmap.Allows, data)
	d.noteOtherNames(keys)
}

// keysOf returns the lines that may admit a user, or those that bring a group.
func (d *Draft) keysOf(subject access.Subject) (keys []*access.Key) {
	if !subject.Group {
		return d.catalog().KeysOf(subject.Name)
	}
	for _, item := range d.catalog().Items {
		if item.Authorized != nil {
			keys = append(keys, item.Authorized.Keys...)
		}
	}
	return slices.DeleteFunc(keys, func(key *access.Key) bool { return !slices.Contains(key.Groups, subject.Name) })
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
	d.noteIfUnknown(subject)
	if !subject.Group && d.Undone == nil {
		if login := d.catalog().Ask(catalog.Question{User: subject.Name, Action: access.LogIn, At: d.now}); !login.Allowed {
			d.note("%s still cannot log in: %s", subject, login.Reason)
		}
	}
}
