// Package access parses the authorized and allows kinds and decides who may do
// what. It does no I/O and reads no clock, so the gateway and the command line
// get the same answer from the same ConfigMaps.
package access

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/condition"
)

// A Table holds every grant and restriction, indexed so that an edit and a
// decision each cost only as much as the users involved. Reads may be
// concurrent; a write needs the table to itself.
type Table struct {
	authorized map[string]*Authorized // by ConfigMap
	allows     map[string][]*Entry    // by ConfigMap

	keys     index[keyID, *Key]
	groupsOf index[Party, string]
	members  index[string, Party]    // by group
	revoked  index[string, struct{}] // by fingerprint
	locked   index[Party, struct{}]  // by authorized ConfigMaps
	entries  index[Subject, *Entry]
	readers  index[string, Subject] // by the fact that their conditions name
	facts    *condition.Facts

	*Surroundings
}

// Surroundings is what decisions need to know about the gateway itself. Its
// fields are replaced whole, never edited in place.
type Surroundings struct {
	Own         []netip.Addr    // the addresses of this machine
	Replicas    []netip.Addr    // the addresses of all replicas
	RulePorts   map[uint16]bool // where rules listen
	RuleSockets map[string]bool
	ImportPorts map[uint16]bool // where imported Services lead
}

// Equal reports whether two Surroundings lead to the same decisions.
func (s Surroundings) Equal(o Surroundings) bool {
	return slices.Equal(s.Own, o.Own) && slices.Equal(s.Replicas, o.Replicas) &&
		maps.Equal(s.RulePorts, o.RulePorts) && maps.Equal(s.RuleSockets, o.RuleSockets) && maps.Equal(s.ImportPorts, o.ImportPorts)
}

// NewTable returns a table that admits nobody.
func NewTable() *Table {
	return &Table{
		authorized: map[string]*Authorized{},
		allows:     map[string][]*Entry{},
		keys:       index[keyID, *Key]{},
		groupsOf:   index[Party, string]{},
		members:    index[string, Party]{},
		revoked:    index[string, struct{}]{},
		locked:     index[Party, struct{}]{},
		entries:    index[Subject, *Entry]{},
		readers:    index[string, Subject]{},
		facts:      &condition.Facts{},

		Surroundings: &Surroundings{},
	}
}

// Touched calls on a user whose decisions an edit may have changed. AnyUser
// stands for everyone.
type Touched func(user string)

// Authorized returns what the table holds for a ConfigMap, or nil.
func (t *Table) Authorized(configMap string) *Authorized { return t.authorized[configMap] }

// SetAuthorized replaces what one ConfigMap says. nil removes it.
func (t *Table) SetAuthorized(configMap string, now *Authorized, touched Touched) {
	if was := t.authorized[configMap]; was != nil {
		delete(t.authorized, configMap)
		for _, key := range was.Keys {
			t.keys.remove(key.id(), configMap)
			touched(key.User)
		}
		for _, m := range was.Members {
			t.groupsOf.remove(m.Who, configMap)
			t.members.remove(m.Group, configMap)
		}
		for _, fingerprint := range was.Revoked {
			t.revoked.remove(fingerprint, configMap)
		}
		for _, party := range was.Locked {
			t.locked.remove(party, configMap)
		}
	}
	if now == nil {
		return
	}
	t.authorized[configMap] = now
	for _, key := range now.Keys {
		t.keys.add(key.id(), configMap, key)
		touched(key.User)
	}
	for _, m := range now.Members {
		t.groupsOf.add(m.Who, configMap, m.Group)
		t.members.add(m.Group, configMap, m.Who)
		t.touch(m.Who, touched)
	}
	for _, fingerprint := range now.Revoked {
		t.revoked.add(fingerprint, configMap, struct{}{})
		touched(AnyUser) // it may be inside anyone's certificate
	}
	for _, party := range now.Locked {
		t.locked.add(party, configMap, struct{}{})
		t.touch(party, touched)
	}
}

func (t *Table) touch(party Party, touched Touched) {
	switch {
	case party.Group != "":
		for _, member := range t.members[party.Group] {
			t.touch(member.value, touched)
		}
	case party.Key != "":
		touched(AnyUser)
	default:
		touched(party.User)
	}
}

// SetAllows replaces what one ConfigMap says. nil removes it.
func (t *Table) SetAllows(configMap string, now []*Entry, touched Touched) {
	was := t.allows[configMap]
	for _, entry := range was {
		t.entries.remove(entry.Subject, configMap)
		for _, fact := range entry.factsRead() {
			t.readers.remove(fact, configMap)
		}
	}
	for _, entry := range now {
		t.entries.add(entry.Subject, configMap, entry)
		for _, fact := range entry.factsRead() {
			t.readers.add(fact, configMap, entry.Subject)
		}
	}
	if t.allows[configMap] = now; now == nil {
		delete(t.allows, configMap)
	}
	for _, entry := range slices.Concat(was, now) {
		t.touchSubject(entry.Subject, touched)
	}
}

func (t *Table) touchSubject(subject Subject, touched Touched) {
	if subject.Group {
		t.touch(Party{Group: subject.Name}, touched)
	} else {
		touched(subject.Name)
	}
}

// An index finds values by key. Each key's values are in the order of their
// ConfigMaps' names, so verdicts do not depend on the order of edits.
type index[K comparable, V any] map[K][]indexed[V]

type indexed[V any] struct {
	configMap string
	value     V
}

// span returns where a ConfigMap's values lie, or would lie, under a key.
func (x index[K, V]) span(key K, configMap string) (start, end int) {
	search := func(name string) int {
		i, _ := slices.BinarySearchFunc(x[key], name, func(v indexed[V], name string) int { return cmp.Compare(v.configMap, name) })
		return i
	}
	return search(configMap), search(configMap + "\x00")
}

func (x index[K, V]) add(key K, configMap string, value V) {
	_, end := x.span(key, configMap)
	x[key] = slices.Insert(x[key], end, indexed[V]{configMap, value})
}

func (x index[K, V]) remove(key K, configMap string) {
	start, end := x.span(key, configMap)
	if x[key] = slices.Delete(x[key], start, end); len(x[key]) == 0 {
		delete(x, key)
	}
}
