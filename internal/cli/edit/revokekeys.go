package edit

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// leaveGroup removes a group's grants from a user. The group's restrictions still apply to the user.
func (d *Draft) leaveGroup(user, group string) {
	for _, item := range d.catalog().Items {
		member := access.Member{Who: access.Party{User: user}, Group: group}
		if a := item.Authorized; a != nil && a.Keys == nil && slices.Contains(a.Members, member) {
			d.noteIfInvalid(item, user)
		}
	}
	for _, key := range d.listedKeysOf(user) {
		if !slices.Contains(key.Groups, group) {
			continue
		} else if key.User != user {
			d.note("a certificate from the CA in %s still puts %s in group:%s", key.ConfigMap, user, group)
			continue
		}
		if d.catalog().Restricts(group) { // written first, so that the restrictions apply without interruption
			data := map[string]string{access.UserKey: user, access.GroupsKey: group}
			name := d.chooseName([]string{user, "bound-by", group}, func(cm *corev1.ConfigMap) bool { return maps.Equal(cm.Data, data) })
			d.put(name, configmap.Authorized, data)
			d.note("the restrictions of group:%s still apply to %s, through %s", group, user, name)
		}
		data := d.dataOf(key.ConfigMap)
		setGroups(data, slices.DeleteFunc(slices.Clone(key.Groups), func(other string) bool { return other == group }))
		d.put(key.ConfigMap, configmap.Authorized, data)
	}
}

// removeKeys removes a user's keys from every ConfigMap but one. It keeps the restrictions: revoked keys, and membership of a group
// that has a deny.
func (d *Draft) removeKeys(user, except string) {
	before := d.catalog()
	restricts := func(m access.Member) bool { return before.Restricts(m.Group) }
	for _, item := range before.Items {
		if item.Authorized == nil || item.Name == except {
			continue
		}
		data := d.dataOf(item.Name)
		if configmap.Word(data[access.UserKey]) != user {
			d.noteIfInvalid(item, user)
			continue
		}
		hasRestrictions := len(item.Authorized.Revoked)+len(item.Authorized.Locked) > 0 || slices.ContainsFunc(item.Authorized.Members, restricts)
		switch {
		case !hasRestrictions:
			d.set(item.Name, nil)
		case data[access.AuthorizedKeysKey] == "":
		case configmap.Invalid(item.Problems) && len(item.Authorized.Keys) == 0: // its restrictions may be among its keys
			d.noteIfInvalid(item, user)
		default:
			delete(data, access.AuthorizedKeysKey)
			kept := d.put(item.Name, configmap.Authorized, data)
			if d.is[item.Name] == kept {
				d.note("%s is kept, with no keys, for its restrictions", item.Name)
			}
		}
	}
}
