package edit

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

var (
	someUsers    = []string{"alice", "bob", "carol"}
	somePatterns = []string{"db:1", "web:1", "web:2", "*:1", "10.0.0.0/8:*"}
)

// A generator writes namespaces as people do, mistakes included.
type generator struct{ *rand.Rand }

func (s generator) pick(from ...string) string { return from[s.IntN(len(from))] }

func (s generator) patterns() string {
	return flowList(s.pick(somePatterns...), s.pick(somePatterns...))
}

func (s generator) entry() string {
	fields := []string{s.pick("dial: "+s.patterns(), "dial: [db:1, web:2]", `direct-tcpip: {"default": true}`,
		"direct-tcpip: {default: true, allows: "+s.patterns()+"}")}
	if s.IntN(2) == 0 {
		fields = append(fields, s.pick("deny: [web:1]", "deny: [db:1]", "expires: 2027-01-01T13:00:00Z", "not_before: 2027-01-01T13:00:00Z",
			"locked: true", "locked: no", "deny: [web]", "dail: [db:1]", "tcpip-forward: {blocks: [web:2]}"))
	}
	return s.pick(" {"+strings.Join(fields, ", ")+"}", "\n  "+strings.Join(fields, " # why\n  "))
}

func (s generator) allows() string {
	var text strings.Builder
	subjects := append([]string{"group:dba", "group:ops"}, someUsers...)
	for i, n := range s.Perm(len(subjects))[:1+s.IntN(4)] {
		value := " &first" + s.entry()
		if i > 0 {
			value = s.pick(s.entry(), s.entry(), " *first")
		}
		fmt.Fprintf(&text, "%s%s:%s\n", s.pick("", "\n", "# note\n"), subjects[n], value)
	}
	if s.IntN(12) == 0 {
		text.WriteString(s.pick("deny: [db:1]\n", "expires: 2020-01-01T00:00:00Z\n", "alice: {dial: [web:1]}\n"))
	}
	return text.String()
}

func (s generator) namespace() (configMaps []*corev1.ConfigMap) {
	for i := range 5 {
		cm := authorized(fmt.Sprint("keys-", i), someUsers[i%3], s.pick("", "dba", "dba, ops"), keyLine(byte(i)))
		if s.IntN(8) == 0 {
			cm.Data[access.RevokedKeysKey] = keyLine(byte(s.IntN(5)))
		}
		configMaps = append(configMaps, cm)
	}
	if s.IntN(8) == 0 { // under the wrong label, it locks the group
		configMaps = append(configMaps, labelled("stray", configmap.Authorized, map[string]string{access.AllowsKey: "group:dba: {locked: true}"}))
	}
	for i := range 2 {
		configMaps = append(configMaps, allows(fmt.Sprint("team-", i), s.allows()))
	}
	return configMaps
}

// reach lists what a user may dial, if the extra ConfigMaps are there too.
func reach(d *Draft, user string, extra ...*corev1.ConfigMap) (allowed []string) {
	c := catalog.FromConfigMaps(slices.AppendSeq(extra, maps.Values(d.is)), defaults)
	for _, target := range []string{"db:1", "web:1", "web:2", "10.0.0.1:3"} {
		for _, at := range []time.Time{noon, noon.Add(2 * time.Hour)} {
			q := catalog.Question{User: user, At: at, Resolved: []netip.Addr{netip.MustParseAddr("192.0.2.1")}}
			if q.SetTarget(target, false) == nil && c.Ask(q).Allowed {
				allowed = append(allowed, target+at.Format(" at 15"))
			}
		}
	}
	return allowed
}

func TestRevokeChangesNobodyElseAndLiftsNoRestriction(t *testing.T) {
	// With these, only a restriction stops alice.
	everything := []*corev1.ConfigMap{authorized("new-key", "alice", "", keyLine(9)), allows("all", `alice: {dial: ["*:*"]}`)}
	for seed := range uint64(300) {
		s := generator{rand.New(rand.NewPCG(seed, 0))}
		namespace := s.namespace()
		r := []Revocation{{}, {Targets: []string{s.pick(somePatterns...)}}, {Groups: []string{"dba"}}}[s.IntN(3)]
		r.Subject = alice
		before, after := draftOf(namespace...), draftOf(namespace...)
		succeed(t, after.Revoke(r))
		fail := func(format string, args ...any) {
			t.Fatalf("seed %d, %+v: %s\n%s\n%s", seed, r, fmt.Sprintf(format, args...), before.dataOf("team-0"), before.dataOf("team-1"))
		}

		for _, user := range someUsers[1:] {
			if was, is := reach(before, user), reach(after, user); !slices.Equal(was, is) {
				fail("%s reached %q, and now %q", user, was, is)
			}
		}
		for _, extra := range [][]*corev1.ConfigMap{nil, everything} {
			was := reach(before, "alice", extra...)
			if is := reach(after, "alice", extra...); slices.ContainsFunc(is, func(target string) bool { return !slices.Contains(was, target) }) {
				fail("alice reached %q, and now %q", was, is)
			}
		}
		if left := reach(after, "alice"); r.Targets == nil && r.Groups == nil && left != nil {
			fail("alice still reaches %q", left)
		}
		invalid := func(item catalog.Item) bool { return configmap.Invalid(item.Problems) }
		if after.Skipped != nil && !slices.ContainsFunc(before.catalog().Items, invalid) {
			fail("all is valid, yet %q", after.Skipped)
		}
		again := written(after)
		if succeed(t, again.Revoke(r)); again.Changes() != nil {
			fail("a repeat changes %s", again.Changes()[0].Name())
		}
	}
}
