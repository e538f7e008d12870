// Package lint finds inconsistencies between ConfigMaps that are each valid alone, and checks assertions about them. It does no I/O.
package lint

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// Across returns the inconsistencies between ConfigMaps. A missing counterpart is only a warning if there is no ConfigMap of its kind
// at all, because the set is then probably part of a larger one.
func Across(c *catalog.Catalog, now time.Time) []configmap.Problem {
	l := linter{Catalog: c, now: now, kinds: map[configmap.Kind]bool{}}
	for _, item := range c.Items {
		l.collect(item)
	}
	var imported []discovery.Import
	for _, item := range c.Items {
		l.checkName(item)
		l.checkKeyless(item)
		l.checkNamedIssuers(item)
		for _, entry := range item.Entries {
			l.checkEntry(entry)
			l.checkCondition(entry)
			l.checkDeniedServices(entry)
			l.checkApprovers(entry)
		}
		if item.Import != nil {
			l.checkImport(item.Import)
			imported = append(imported, *item.Import)
		}
	}
	l.checkIssuers()
	l.checkPeerImports()
	for _, conflict := range PortConflicts(c) {
		l.problems = append(l.problems, conflict.Problem())
	}
	_, conflicts := discovery.Build(discovery.Gateway{}, imported)
	for _, conflict := range conflicts {
		l.add(conflict.ConfigMap, configmap.Place{Key: imports.PortsKey}, false, "%s", conflict.Cause)
	}
	return l.problems
}

type linter struct {
	*catalog.Catalog
	now      time.Time
	problems []configmap.Problem

	kinds     map[configmap.Kind]bool
	listens   []access.Pattern
	openPorts []uint16 // that rules open to other machines
}

func (l *linter) add(configMap string, at configmap.Place, warning bool, format string, args ...any) {
	l.problems = append(l.problems, configmap.Problem{ConfigMap: configMap, Place: at, Warning: warning, Cause: fmt.Sprintf(format, args...)})
}

func (l *linter) collect(item catalog.Item) {
	l.kinds[item.Kind] = true
	for _, entry := range item.Entries {
		l.listens = append(l.listens, entry.Listen...)
	}
	for _, r := range item.Rules {
		for _, on := range r.Bind.Local() {
			if on.OpenToOthers() {
				l.openPorts = append(l.openPorts, on.Port)
			}
		}
	}
}

// kustomizeHash matches the suffix of a generated name. Its alphabet has no vowels, so it does not match words.
var kustomizeHash = regexp.MustCompile(`-[bcdfghkmt2456789]{10}$`)

func (l *linter) checkName(item catalog.Item) {
	if kustomizeHash.MatchString(item.Name) {
		l.add(item.Name, configmap.Place{}, true, "the name ends in a kustomize hash, so an edit makes a new ConfigMap "+
			"and the old one stays in force (set disableNameSuffixHash: true, and delete the old ones)")
	}
}

// checkKeyless accepts a group with restrictions, because a ConfigMap with no key can serve to apply them to a user.
func (l *linter) checkKeyless(item catalog.Item) {
	if item.Authorized == nil || len(item.Authorized.Keys) > 0 || configmap.Invalid(item.Problems) {
		return
	}
	members := item.Authorized.Members
	if len(members) > 0 && !slices.ContainsFunc(members, func(m access.Member) bool { return l.Restricts(m.Group) }) {
		l.add(item.Name, configmap.Place{Key: access.GroupsKey}, true,
			"grants nothing, because groups apply to the keys in the same ConfigMap, which has none (move groups to the one with the keys)")
	}
}

func (l *linter) checkEntry(entry *access.Entry) {
	at, subject := configmap.Place{Key: access.AllowsKey, Line: entry.Line, Path: entry.Subject.String()}, entry.Subject
	switch grants := entry.HasGrants(); {
	case !subject.Group && l.HasMembers(subject.Name) && l.KeysOf(subject.Name) == nil && !entry.Unreadable:
		l.add(entry.ConfigMap, at, l.MaySignIn(subject), "%s is a group, not a user (write group:%[1]s)", subject)
	case !grants && (!entry.Restricts() || entry.Unreadable || !l.kinds[configmap.Authorized]):
	case !grants && !subject.Group:
		l.checkRestricted(entry, at)
	case grants && !entry.Expires.IsZero() && !l.now.Before(entry.Expires):
		l.add(entry.ConfigMap, at, false, "the grant expired at %s (remove it, or renew it)", entry.Expires.Format(time.RFC3339))
	case l.MaySignIn(subject):
	case subject.Group && !l.HasMembers(subject.Name):
		l.add(entry.ConfigMap, at, true, "no key belongs to this group%s", l.SuggestGroup(subject.Name))
	case !subject.Group && l.KeysOf(subject.Name) == nil:
		l.add(entry.ConfigMap, at, !l.kinds[configmap.Authorized],
			"%s has no key, so the grant has no effect (no valid authorized ConfigMap lists one)", subject)
	}
	if len(entry.Deny) == 0 {
		return
	}
	for _, other := range l.entriesAffectedBy(subject) {
		if deny, grant, found := access.DenyByNameBeside(entry.Deny, other.Dial, l.Settings.Services); found && other != entry {
			l.add(entry.ConfigMap, at, true, "%s; that grant is in %s", access.AliasWarning(deny, grant), other.ConfigMap)
			return
		}
	}
}

// checkDeniedServices warns once for each entry that denies a Service whose addresses the gateway does not know.
func (l *linter) checkDeniedServices(entry *access.Entry) {
	scope := l.Settings.Services
	for _, deny := range entry.Deny {
		if namespace := scope.Names().NamespaceIn(deny.HostName()); namespace != "" && !scope.Follows(namespace) {
			l.add(entry.ConfigMap, configmap.Place{Key: access.AllowsKey, Line: entry.Line, Path: entry.Subject.String() + ".deny"}, true,
				"%q holds by name only, because the gateway does not follow the Services of %s (see --service-namespaces)", deny.Text, namespace)
			return
		}
	}
}

// checkRestricted looks for a typo in the user of an entry that only restricts, because that would fail open. A lock may outlast its
// user's keys, so it warns only if the name is similar to another.
func (l *linter) checkRestricted(entry *access.Entry, at configmap.Place) {
	subject := entry.Subject
	keys := l.KeysOf(subject.Name)
	if slices.ContainsFunc(keys, func(key *access.Key) bool { return key.User == subject.Name }) {
		return
	}
	switch hint := l.SuggestUser(subject.Name); {
	case hint == "":
	case keys == nil && !l.MaySignIn(subject):
		l.add(entry.ConfigMap, at, true, "%s has no key, so this restricts nobody%s", subject, hint)
	case len(l.EntriesOf(subject)) == 1: // a CA or an issuer may admit any name
		l.add(entry.ConfigMap, at, true, "nothing else names %s%s", subject, hint)
	}
}

// entriesAffectedBy returns the entries whose grants a subject's deny limits.
func (l *linter) entriesAffectedBy(subject access.Subject) []*access.Entry {
	entries := l.EntriesFor(subject)
	if !subject.Group {
		return entries
	}
	for _, user := range l.Users() {
		if slices.ContainsFunc(l.KeysOf(user), func(key *access.Key) bool { return slices.Contains(key.Groups, subject.Name) }) {
			entries = append(entries, l.EntriesFor(access.Subject{Name: user})...)
		}
	}
	return entries
}

// checkCondition only warns, because facts are usually written by an extension and are not in Git.
func (l *linter) checkCondition(entry *access.Entry) {
	if entry.When == nil {
		return
	}
	at := configmap.Place{Key: access.AllowsKey, Line: entry.Line, Path: entry.Subject.String() + ".when"}
	for _, name := range entry.When.Facts {
		if fact := l.Table.Fact(name); fact == nil {
			l.add(entry.ConfigMap, at, true, "there is no facts.%s, so the entry grants nothing until there is", name)
		} else if !l.now.Before(fact.ValidUntil) {
			l.add(entry.ConfigMap, at, true, "facts.%s went stale at %s, so the entry grants nothing", name, fact.ValidUntil.Format(time.RFC3339))
		}
	}
}

func (l *linter) checkImport(imported *discovery.Import) {
	for _, port := range imported.Ports {
		granted := func(p access.Pattern) bool { return p.OnlyPort() == port.TargetPort && !p.OnLoopback() }
		if !slices.Contains(l.openPorts, port.TargetPort) && !slices.ContainsFunc(l.listens, granted) {
			l.add(imported.ConfigMap, configmap.Place{Key: imports.PortsKey}, !l.kinds[configmap.Rules] && !l.kinds[configmap.Allows],
				"no rule serves targetPort %d, and no grant lets a peer listen on exactly that port", port.TargetPort)
		}
	}
}
