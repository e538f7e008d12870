package edit

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

func dial(d *Draft, user, target string) catalog.Answer {
	q := catalog.Question{User: user, At: noon}
	_ = q.SetTarget(target, false)
	return d.catalog().Ask(q)
}

func grantForAnHour(keyLines ...string) Grant {
	return Grant{Subject: alice, Action: access.Dial, Targets: []string{"db:1"}, KeyLines: keyLines, Expires: noon.Add(time.Hour)}
}

func TestEveryNameCanBeGrantedLockedUnlockedAndRevoked(t *testing.T) {
	for _, user := range []string{"no", "null", "007", "1e3", "-", "...", "@", "Alice", "a.b@example.com",
		"jo+ops@example.com", "o'neil@example.com", "a.b", "group", "facts", "facts-x", "deny", "locked", strings.Repeat("x", 255)} {
		subject := access.Subject{Name: user}
		grant := Grant{Subject: subject, Action: access.Dial, Targets: []string{"db:1", "[fd00::1]:22", "*.svc:*"}}
		grant.KeyLines = []string{keyLine(1)}
		d := draftOf()
		succeed(t, d.Grant(grant))
		for _, cm := range d.Result() {
			assertNoted(t, validation.IsDNS1123Subdomain(cm.Name), "")
		}
		d = written(d)
		if succeed(t, d.Grant(grant)); d.Changes() != nil || !dial(d, user, "db:1").Allowed {
			t.Errorf("%s: the grant does not hold, or a repeat changes it", user)
		}
		if d.Lock(subject); dial(d, user, "db:1").Allowed {
			t.Errorf("%s is not locked", user)
		}
		if d.Unlock(subject); !dial(d, user, "db:1").Allowed {
			t.Errorf("%s is not unlocked", user)
		}
		if succeed(t, d.Revoke(Revocation{Subject: subject})); len(d.is) > 0 {
			t.Errorf("%s: %d ConfigMaps are left", user, len(d.is))
		}
	}
}

func TestGrantDoesNotChangeAnUnrelatedConfigMapWithItsName(t *testing.T) {
	unlabelled := authorized("alice-keys", "alice", "admin", keyLine(2))
	unlabelled.Labels = nil
	for name, cm := range map[string]*corev1.ConfigMap{
		"another user's":   authorized("alice-keys", "bob", "", keyLine(2)),
		"unlabelled keys":  unlabelled,
		"a former member":  authorized("alice-keys", "alice", "admin", ""),
		"immutable keys":   immutable(authorized("alice-keys", "alice", "", keyLine(2))),
		"a shared grant":   allows("alice-db-1-temporary", "alice: {dial: [db:1, web:1], expires: 2027-01-01T12:30:00Z}"),
		"immutable expiry": immutable(allows("alice-db-1-temporary", entryText(alice, `dial: ["db:1"]`, noon))),
	} {
		d := draftOf(cm)
		succeed(t, d.Grant(grantForAnHour(keyLine(1))))
		if d.is[cm.Name] != cm || d.Skipped != nil || !dial(d, "alice", "db:1").Allowed {
			t.Errorf("%s: got %v, %q", name, d.is[cm.Name], d.Skipped)
		}
	}
}

func TestReplacedKeysPassOnOnlyTheGroupsOfUnexpiredKeys(t *testing.T) {
	d := draftOf(authorized("laptop", "alice", "dba", keyLine(1)),
		authorized("incident", "alice", "admin", `expiry-time="20200101Z" `+keyLine(2)))
	succeed(t, d.Grant(Grant{Subject: alice, KeyLines: []string{keyLine(3)}, ReplaceKeys: true}))
	if groups := d.dataOf("alice-keys")[access.GroupsKey]; groups != "dba" || len(d.is) != 1 {
		t.Errorf("the new key is in %q, among %d ConfigMaps", groups, len(d.is))
	}
}

func TestGrantWarnsIfItWillNotHaveTheIntendedEffect(t *testing.T) {
	keys := authorized("laptop", "alice", "", keyLine(1))
	for note, c := range map[string]struct {
		has  []*corev1.ConfigMap
		keys []string
	}{
		"":                               {has: []*corev1.ConfigMap{keys}},
		"alice has no key":               {},
		"locked by a":                    {has: []*corev1.ConfigMap{keys, allows("a", "alice: {locked: true}")}},
		"still refused: denied by a":     {has: []*corev1.ConfigMap{keys, allows("a", "alice: {deny: [db:1]}")}},
		"can still dial db:1 after that": {has: []*corev1.ConfigMap{keys, allows("a", "alice: {dial: [db:1]}")}},
		"the second key on the line":     {keys: []string{keyLine(1) + " laptop" + keyLine(2)}},
		"not in group:dba, unlike the keys in": {
			has: []*corev1.ConfigMap{authorized("laptop", "alice", "dba", keyLine(1))}, keys: []string{keyLine(2)},
		},
		"also listed with other options": {has: []*corev1.ConfigMap{keys}, keys: []string{`from="10.0.0.0/8" ` + keyLine(1)}},
	} {
		d := draftOf(c.has...)
		succeed(t, d.Grant(grantForAnHour(c.keys...)))
		assertNoted(t, d.Notes, note)
	}
}
