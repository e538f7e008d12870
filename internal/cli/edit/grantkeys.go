package edit

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// KeysName returns the preferred name of the ConfigMap for a user's keys.
func KeysName(user string) string { return distinctName(user, "keys") }

func (d *Draft) addKeys(g Grant) {
	user, groups, before := g.Subject.Name, slices.Clone(g.Groups), d.catalog()
	name := d.chooseName([]string{user, "keys"}, func(cm *corev1.ConfigMap) bool {
		// A ConfigMap with no keys only keeps restrictions in force. Adding a key to it would make its groups grant access again.
		item := before.Item(cm.Name)
		hasKeys := item.Authorized != nil && len(item.Authorized.Keys) > 0 && item.Authorized.Keys[0].User == user
		return hasKeys && !isImmutable(cm) && !configmap.Invalid(item.Problems)
	})
	data := d.dataOf(name)
	lines, _ := access.ParseKeyLines(data[access.AuthorizedKeysKey])
	for _, key := range before.KeysOf(user) {
		expired := !key.Expires.IsZero() && !d.now.Before(key.Expires)
		if key.User == user && (key.ConfigMap == name || g.ReplaceKeys && !expired) {
			groups = append(groups, key.Groups...)
		}
	}
	if g.ReplaceKeys {
		lines, data[access.AuthorizedKeysKey] = nil, ""
	}
	for _, line := range g.KeyLines {
		if !slices.ContainsFunc(lines, func(have string) bool { return sameKeyLine(have, line) }) {
			lines = append(lines, line)
			data[access.AuthorizedKeysKey] = strings.TrimPrefix(strings.TrimRight(data[access.AuthorizedKeysKey], "\r\n")+"\n"+line+"\n", "\n")
		}
	}
	data[access.UserKey] = user
	setGroups(data, groups)
	d.put(name, configmap.Authorized, data)
	if g.ReplaceKeys {
		d.removeKeys(user, name)
		kept := d.catalog().KeysOf(user)
		d.noteOtherNames(slices.DeleteFunc(before.KeysOf(user), func(old *access.Key) bool {
			return slices.ContainsFunc(kept, func(key *access.Key) bool { return key.Fingerprint == old.Fingerprint })
		}))
	}
	if names := d.peerConfigMapsOf(g.Subject); names != "" {
		d.note("%s is also a site that the peer ConfigMap %s admits: its pins stay, and the key shares its grants and can serve its imports",
			user, names)
	}
	d.noteOnKeys(g, name, groups)
}

// noteOnKeys warns if the keys that were added to a ConfigMap have other options or groups than the user's other keys.
func (d *Draft) noteOnKeys(g Grant, name string, groups []string) {
	c := d.catalog()
	for _, problem := range c.Item(name).Problems {
		d.note("%s: line %d: %s", name, problem.Line, problem.Cause)
	}
	for _, line := range g.KeyLines {
		added, err := access.ParseKeyLine(line)
		if err != nil {
			continue
		}
		added.User = g.Subject.Name
		for _, other := range d.listedKeysOf(added.User) {
			switch missing := slices.IndexFunc(other.Groups, func(group string) bool { return !slices.Contains(groups, group) }); {
			case other.User != added.User:
			case other.Fingerprint == added.Fingerprint && !other.SameAs(added):
				d.note("the key is also listed with other options, in %s, and either line allows a login (see --replace-keys)", other.ConfigMap)
			case other.Fingerprint != added.Fingerprint && missing >= 0:
				d.note("the key is not in group:%s, unlike the keys in %s (see --group)", other.Groups[missing], other.ConfigMap)
			}
		}
	}
}

// sameKeyLine compares keys and options, and ignores comments.
func sameKeyLine(a, b string) bool {
	x, errX := access.ParseKeyLine(a)
	y, errY := access.ParseKeyLine(b)
	return errX == nil && errY == nil && x.SameAs(y)
}

func setGroups(data map[string]string, groups []string) {
	slices.Sort(groups)
	data[access.GroupsKey] = strings.Join(slices.Compact(groups), ", ")
	if len(groups) == 0 {
		delete(data, access.GroupsKey)
	}
}

// joinGroups puts all of a user's keys in the groups.
func (d *Draft) joinGroups(user string, groups []string) error {
	joined := false
	for _, key := range d.listedKeysOf(user) {
		if key.User != user {
			continue
		}
		data := d.dataOf(key.ConfigMap)
		joined = true
		if slices.ContainsFunc(groups, func(group string) bool { return !slices.Contains(key.Groups, group) }) {
			setGroups(data, slices.Concat(key.Groups, groups))
		}
		d.put(key.ConfigMap, configmap.Authorized, data)
	}
	if names := d.peerConfigMapsOf(access.Subject{Name: user}); names != "" && !joined {
		return fmt.Errorf("%s is a site that the peer ConfigMap %s admits, and a pin has no groups (grant it the targets)", user, names)
	} else if names != "" {
		d.note("the groups do not apply to the link that the gateway dials by %s, because a pin has none", names)
	}
	if !joined && d.catalog().MaySignIn(access.Subject{Name: user}) {
		return fmt.Errorf("the groups of a sign-in come from its provider (add %s to the group there, or list a key with --key FILE)", user)
	}
	if !joined {
		return fmt.Errorf("%s has no key, and groups are attached to keys (add --key FILE)", user)
	}
	return nil
}
