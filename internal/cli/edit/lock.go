package edit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func lockData(subject access.Subject) map[string]string {
	return map[string]string{access.AllowsKey: subjectKey(subject) + ":\n  locked: true\n"}
}

// Lock adds a lock in a ConfigMap of its own, so that a tool which syncs the other ConfigMaps does not revert it.
func (d *Draft) Lock(subject access.Subject) {
	data := lockData(subject)
	name := d.chooseName([]string{subject.String(), "lock"}, func(cm *corev1.ConfigMap) bool { return maps.Equal(cm.Data, data) })
	keys := d.keysOf(subject)
	switch unknown := d.catalog().Unknown(subject, d.Location.Name); {
	case unknown != "":
		d.note("%s", unknown)
	case d.catalog().MaySignIn(subject):
	case len(keys) == 0 && subject.Group:
		d.note("no key belongs to %s%s", subject, d.catalog().SuggestGroup(subject.Name))
	case len(keys) == 0:
		d.note("%s has no key%s", subject, d.catalog().SuggestUser(subject.Name))
	}
	d.put(name, configmap.Allows, data)
	d.noteOtherNames(keys)
	d.noteStillDialled(subject)
}

// keysOf returns the key lines that may let a user log in, or those that belong to a group.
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

// Unlock deletes the ConfigMap that Lock created, and no other restriction.
func (d *Draft) Unlock(subject access.Subject) {
	for _, entry := range d.catalog().EntriesOf(subject) {
		if cm := d.is[entry.ConfigMap]; cm != nil && maps.Equal(cm.Data, lockData(subject)) {
			d.set(cm.Name, nil)
		} else if entry.Locked {
			d.skip("%s is still locked by %s, which postern lock did not write: edit it by hand", subject, entry.ConfigMap)
		}
	}
	d.noteIfUnknown(subject)
	if !subject.Group && d.Skipped == nil {
		if login := d.askLogin(subject); !login.Allowed {
			d.note("%s still cannot log in: %s", subject, login.Reason)
		}
	}
}
