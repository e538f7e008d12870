// Package access parses the authorized and allows kinds and decides who may do
// what. It does no I/O and reads no clock, so the gateway and the command line
// get the same answer from the same ConfigMaps.
package access

import (
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Table holds every grant and restriction, indexed so that an edit and a
// decision each cost only as much as the users involved. Reads may be
// concurrent; a write needs the table to itself. To edit a table that has readers,
// edit a Clone.
type Table struct {
	generation generation

	authorized index[string, *Authorized] // by ConfigMap
	allows     index[string, []*Entry]    // by ConfigMap

	keys     index[keyID, *Key]
	groupsOf index[Party, string]
	members  index[string, Party]    // by group
	revoked  index[string, struct{}] // by fingerprint
	locked   index[Party, struct{}]  // by authorized ConfigMaps
	entries  index[Subject, *Entry]
	readers  index[string, Subject] // the subjects whose conditions read each fact
	facts    *condition.Facts

	serviceTable
	signInTable
	approvalTable
	*GatewayAddrs
}

// GatewayAddrs is what decisions need to know about the gateway itself. Its
// fields are replaced whole, never edited in place.
type GatewayAddrs struct {
	Own         []netip.Addr    // the addresses of this machine
	Replicas    []netip.Addr    // the addresses of all replicas
	RulePorts   map[uint16]bool // where rules listen
	RuleSockets map[string]bool
	ImportPorts map[uint16]bool       // where imported Services lead
	Imports     map[service.Name]bool // the Services that imports make
	PeerPorts   map[uint16]bool       // chosen for the imports that name a peer, or resting
	Service     ServiceAddresses
}

// Equal reports whether two GatewayAddrs lead to the same decisions.
func (s GatewayAddrs) Equal(o GatewayAddrs) bool {
	return slices.Equal(s.Own, o.Own) && slices.Equal(s.Replicas, o.Replicas) && s.Service.equal(o.Service) &&
		maps.Equal(s.RulePorts, o.RulePorts) && maps.Equal(s.RuleSockets, o.RuleSockets) &&
		maps.Equal(s.ImportPorts, o.ImportPorts) && maps.Equal(s.Imports, o.Imports) && maps.Equal(s.PeerPorts, o.PeerPorts)
}

var generations atomic.Uint64

// NewTable returns a table that admits nobody.
func NewTable() *Table {
	return (&Table{facts: &condition.Facts{}, GatewayAddrs: &GatewayAddrs{}}).Clone()
}

// Clone returns a copy, in constant time. The copy may be edited while t is being read.
// t itself must not be edited any more.
func (t *Table) Clone() *Table {
	clone := *t
	clone.generation = generation(generations.Add(1))
	clone.GatewayAddrs = new(*t.GatewayAddrs)
	return &clone
}

// Generation is higher for each later clone.
func (t *Table) Generation() uint64 { return uint64(t.generation) }

// Touched is called for each user whose decisions an edit may have changed. AnyUser stands for everyone. It is also called
// for groups that sign-ins may have: see IsSignInGroup.
type Touched func(user string)

// PeerPrefix comes before the name of a peer ConfigMap in the table. It has a feed of its own, so one that is relabelled may briefly
// be there beside an authorized ConfigMap of the same name.
const PeerPrefix = "peer/"

// SetAuthorized replaces what one ConfigMap says. nil removes it.
func (t *Table) SetAuthorized(configMap string, now *Authorized, touched Touched) {
	by := t.generation
	for _, held := range t.authorized.get(configMap) {
		was := held.value
		t.indexNames(configMap, was, false, touched)
		for _, key := range was.Keys {
			t.keys.remove(by, key.id(), configMap)
			touched(key.User)
		}
		for _, m := range was.Members {
			t.groupsOf.remove(by, m.Who, configMap)
			t.members.remove(by, m.Group, configMap)
			t.touch(m.Who, touched)
		}
		for _, fingerprint := range was.Revoked {
			t.revoked.remove(by, fingerprint, configMap)
			touched(AnyUser)
		}
		for _, party := range was.Locked {
			t.locked.remove(by, party, configMap)
			t.touch(party, touched)
		}
	}
	t.authorized.remove(by, configMap, configMap)
	if now == nil {
		return
	}

	t.authorized.add(by, configMap, configMap, now)
	t.indexNames(configMap, now, true, touched)
	for _, key := range now.Keys {
		t.keys.add(by, key.id(), configMap, key)
		touched(key.User)
	}
	for _, m := range now.Members {
		t.groupsOf.add(by, m.Who, configMap, m.Group)
		t.members.add(by, m.Group, configMap, m.Who)
		t.touch(m.Who, touched)
	}
	for _, fingerprint := range now.Revoked {
		t.revoked.add(by, fingerprint, configMap, struct{}{})
		touched(AnyUser) // it may be inside anyone's certificate
	}
	for _, party := range now.Locked {
		t.locked.add(by, party, configMap, struct{}{})
		t.touch(party, touched)
	}
}

func (t *Table) touch(party Party, touched Touched) {
	switch {
	case party.Group != "":
		t.touchSignIns(Subject{Name: party.Group, Group: true}, touched)
		t.touchDependents(Subject{Name: party.Group, Group: true}, touched)
		for _, member := range t.members.get(party.Group) {
			t.touch(member.value, touched)
		}
	case party.Key != "":
		touched(AnyUser)
	default:
		touched(party.User)
		t.touchSignIns(Subject{Name: party.User}, touched)
		t.touchDependents(Subject{Name: party.User}, touched)
	}
}

// SetAllows replaces what one ConfigMap says. nil removes it. The entries of a subject stay in place if they are unchanged, so that a
// small edit of a large ConfigMap copies little of the table and touches few users.
func (t *Table) SetAllows(configMap string, now []*Entry, touched Touched) {
	by := t.generation
	var was []*Entry
	for _, held := range t.allows.get(configMap) {
		was = held.value
	}
	changed := changedSubjects(was, now)
	var inForce []*Entry
	for _, entry := range was {
		t.unindexEntry(configMap, entry)
		if changed[entry.Subject] {
			t.entries.remove(by, entry.Subject, configMap)
			t.touchSubject(entry.Subject, touched)
		} else {
			inForce = append(inForce, entry)
		}
	}
	for _, entry := range now {
		if changed[entry.Subject] {
			t.entries.add(by, entry.Subject, configMap, entry)
			t.touchSubject(entry.Subject, touched)
			inForce = append(inForce, entry)
		}
	}
	for _, entry := range inForce {
		t.indexEntry(configMap, entry)
	}
	t.allows.remove(by, configMap, configMap)
	if inForce != nil {
		t.allows.add(by, configMap, configMap, inForce)
	}
}

// indexEntry adds an entry to the indexes that say whom other inputs affect.
func (t *Table) indexEntry(configMap string, entry *Entry) {
	t.indexCase(configmap.Allows, configMap, entry.Subject, true)
	for _, fact := range entry.factsRead() {
		t.readers.add(t.generation, fact, configMap, entry.Subject)
	}
	for _, grant := range entry.Services {
		t.selectors.add(t.generation, grant.Namespace, configMap, selector{grant, entry.Subject})
	}
}

// unindexEntry undoes indexEntry, also for the ConfigMap's other entries under the same keys.
func (t *Table) unindexEntry(configMap string, entry *Entry) {
	t.indexCase(configmap.Allows, configMap, entry.Subject, false)
	for _, fact := range entry.factsRead() {
		t.readers.remove(t.generation, fact, configMap)
	}
	for _, grant := range entry.Services {
		t.selectors.remove(t.generation, grant.Namespace, configMap)
	}
}

// changedSubjects returns the subjects whose entries differ. One that has several entries always counts as changed.
func changedSubjects(was, now []*Entry) map[Subject]bool {
	changed, before := map[Subject]bool{}, make(map[Subject]*Entry, len(was))
	for _, entry := range was {
		if before[entry.Subject] != nil {
			changed[entry.Subject] = true
		}
		before[entry.Subject] = entry
	}
	for _, entry := range now {
		if old := before[entry.Subject]; old == nil || !old.decidesLike(entry) {
			changed[entry.Subject] = true
		}
		delete(before, entry.Subject)
	}
	for subject := range before {
		changed[subject] = true
	}
	return changed
}

// decidesLike compares all that decisions read of two entries of one subject.
func (e *Entry) decidesLike(o *Entry) bool {
	return slices.Equal(e.Dial, o.Dial) && slices.Equal(e.Listen, o.Listen) && slices.Equal(e.Deny, o.Deny) &&
		e.NotBefore.Equal(o.NotBefore) && e.Expires.Equal(o.Expires) && e.Condition() == o.Condition() &&
		slices.EqualFunc(e.Services, o.Services, func(a, b *ServiceGrant) bool { return a.text == b.text }) &&
		e.Approval.equal(o.Approval) && e.Locked == o.Locked && e.Unreadable == o.Unreadable
}

func (t *Table) touchSubject(subject Subject, touched Touched) {
	if subject.Group {
		t.touch(Party{Group: subject.Name}, touched)
	} else {
		t.touch(Party{User: subject.Name}, touched)
	}
}
