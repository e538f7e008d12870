package e2e

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestABrokenConditionDeniesWithItsCauseAndOthersGoOn(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(s.aliceKeys(), testbed.ConfigMap("facts-x", "facts", map[string]string{
		"facts": `{frozen: "true", count: 1000}`, "valid_until": time.Now().Add(time.Hour).Format(time.RFC3339),
	}))
	for when, cause := range map[string]string{
		`user in facts.oncall.users`:    "needs facts.oncall, which is missing",
		`!(user in facts.banned.users)`: "needs facts.banned, which is missing",
		`facts.x.frozen != true`:        "wrong type: no such overload: comparing string with bool",
		`lists.range(facts.x.count).all(a, lists.range(facts.x.count).all(b, b >= 0))`: "is too costly",
	} {
		s.apply(s.aliceDB())
		alice := s.connectAlice()
		s.apply(s.aliceDBWhen(when))
		alice.waitCut()
		assertMentions(t, alice.login.AssertRefused(s.db.Addr), cause)
		s.gateway.Stdout.WaitFor(`"event":"cut"`, `"alice"`, cause)
		s.gateway.Stdout.WaitFor(`"event":"denial"`, `"alice"`, cause)
		s.assertBystanderUndisturbed()
	}
}

func (s *clusterSite) aliceDBWhen(condition string) *corev1.ConfigMap {
	return testbed.Allows("alice-db", "alice: {dial: [%s], when: %q}", s.db.Addr, condition)
}

func TestAConditionOnTheTimeCutsALiveStream(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	// The condition alternates every two seconds, so the test sees both values however slow the machine is.
	s.start(s.aliceKeys(), s.aliceDBWhen(`now.getSeconds("Asia/Tokyo") % 4 < 2 && cidr("127.0.0.0/8").containsIP(source.ip)`))
	alice := s.gateway.Login("alice", s.aliceKey)
	alice.Open(s.db.Addr).WaitClosed()
	s.gateway.Stdout.WaitFor(`"event":"cut"`, `"change":"expiry"`, "is false")
	alice.Open(s.db.Addr)
	s.assertBystanderUndisturbed()
}
