package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestABadGrantIsExplainedGrantsNothingAndCanBeFixed(t *testing.T) {
	t.Parallel()
	const carols = "\ncarol: {dial: [WEB]}"
	for _, bad := range []struct {
		name, key, text string
		place, cause    string
	}{
		{
			"a missing port", "allows", "alice:\n  dial: [DB, postgres]" + carols, "allows: line 2: alice.dial[1]",
			"has no port (write postgres:5432)",
		},
		{
			"a misspelt field", "allows", "alice:\n  dial: [DB]\n  expire: 2020-01-01T00:00:00Z" + carols, "allows: line 3: alice.expire", "expires",
		},
		{"a bad time", "allows", "alice:\n  dial: [DB]\n  expires: friday" + carols, "allows: line 3: alice.expires", "friday"},
		{"a tag", "allows", "alice:\n  dial: [DB]\n  expires: !soon 2999-01-01T00:00:00Z" + carols, "allows: line 3: alice.expires", "tag"},
		{"a bare tag", "allows", "alice:\n  dial: [DB]\n  expires: ! 2999-01-01T00:00:00Z" + carols, "allows: line 3: alice.expires", "tag"},
		{
			"a condition that YAML takes for a tag", "allows", "alice:\n  dial: [DB]\n  when: !facts.x.frozen" + carols,
			"allows: line 3: alice.when", "",
		},
		{"a condition whose ! YAML drops", "allows", "alice:\n  dial: [DB]\n  when: ! true" + carols, "allows: line 3: alice.when", ""},
		{"an empty condition", "allows", "alice:\n  dial: [DB]\n  when:" + carols, "allows: line 3: alice.when", ""},
		{"bad YAML", "allows", "alice:\n  dial: [DB]\n listen: []", "allows: line", ""},
		{"a misspelt data key", "allow", "alice: {dial: [DB]}", "allow: unknown data key", "allows"},
	} {
		t.Run(bad.name, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			s.start(s.aliceKeys(), s.aliceDB(), testbed.Authorized("carol-keys", "carol", s.aliceKey.Line))
			alice := s.connectAlice()

			s.apply(testbed.ConfigMap("alice-db", "allows", map[string]string{bad.key: s.fillIn(bad.text)}))

			s.assertReported("alice-db: "+bad.place, bad.cause)
			alice.waitCut()
			alice.login.AssertRefused(s.db.Addr)
			if strings.HasSuffix(bad.text, carols) {
				s.assertReaches(s.gateway.Login("carol", s.aliceKey), s.web)
			}
			s.assertBystanderUndisturbed()

			s.apply(s.aliceDB())
			alice.login.Open(s.db.Addr).AssertAlive()
		})
	}
}

func TestAPastedPrivateKeyIsExplainedAndNeverLogged(t *testing.T) {
	t.Parallel()
	for cause, fileOf := range map[string]func(*testing.T, testbed.Key) string{
		"private key": func(_ *testing.T, key testbed.Key) string { return key.Path },
		"PuTTY private key": func(t *testing.T, key testbed.Key) string {
			path := filepath.Join(t.TempDir(), "key.ppk")
			testbed.MustRun(t, testbed.Command(testbed.Program(t, "puttygen"), key.Path, "-o", path))
			return path
		},
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			pasted := testbed.NewKey(t)
			secret := testbed.ReadFile(t, fileOf(t, pasted))
			s.start(s.aliceDB(), testbed.Authorized("alice-keys", "alice", "# laptop", secret, s.aliceKey.Line))

			s.assertReported("alice-keys: authorized_keys: line 2", cause)
			s.gateway.AssertNoLogin("alice", pasted)
			s.assertReaches(s.gateway.Login("alice", s.aliceKey), s.db)
			for _, word := range strings.Fields(secret) {
				const encodedLength = 40 // longer than any word of a header
				if len(word) >= encodedLength && (s.gateway.Stderr.Contains(word) || s.gateway.Stdout.Contains(word)) {
					t.Errorf("the logs hold %q of the private key", word)
				}
			}
		})
	}
}

func TestAMisspeltKeysFieldIsExplainedAndAdmitsNobody(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(testbed.ConfigMap("alice-keys", "authorized", map[string]string{"user": "alice", "authorised_keys": s.aliceKey.Line}))

	s.assertReported("alice-keys: authorised_keys: unknown data key", "authorized_keys")
	s.gateway.AssertNoLogin("alice", s.aliceKey)
}

func TestAnUnknownLabelValueIsReportedAndCountsAsGone(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	s.ns.Edit(t, "alice-db", func(cm *corev1.ConfigMap) { cm.Labels[testbed.LabelKey] = "alows" })

	s.assertReported("alice-db: label "+testbed.LabelKey, "alows")
	alice.waitCut()
	alice.login.AssertRefused(s.db.Addr)
	s.assertBystanderUndisturbed()
}

func TestRewritingAGrantInAnotherStyleCutsNothing(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(s.aliceKeys(), s.aliceDB())
	alice := s.connectAlice()

	for _, text := range []string{
		"alice:\r\n  dial:\r\n  - DB\r\n",
		"\ufeff# who may reach db\n---\nalice:   # on call\n    dial: ['DB',]\n\n",
		`{"alice": {"dial": ["DB"]}}`,
		"alice: {direct-tcpip: {allows: [DB]}}",
	} {
		s.apply(testbed.Allows("alice-db", "%s", s.fillIn(text)))
		s.settle()
		if err := alice.stream.Echo(); err != nil {
			t.Fatalf("after %q: %v", text, err)
		}
	}
}

func TestConfigMapsOfAnotherNamespaceOrLabelKeyGrantNothing(t *testing.T) {
	t.Parallel()
	const ourKey = "example.com/gateway"
	relabelled := func(cm *corev1.ConfigMap) *corev1.ConfigMap {
		cm.Labels = map[string]string{ourKey: cm.Labels[testbed.LabelKey]}
		return cm
	}
	s := newClusterSite(t)
	s.ns.Cluster.NewNamespace(t).Apply(t, relabelled(s.aliceDB()))
	s.apply(s.aliceDB(), relabelled(s.aliceKeys()))

	// As the admin, the gateway could read every namespace.
	gateway := testbed.StartGateway(t, "--kubeconfig", s.ns.Cluster.Admin.Kubeconfig(t), "-n", s.ns.Name, "--label-key", ourKey)
	login := gateway.Login("alice", s.aliceKey)
	login.AssertRefused(s.db.Addr)

	s.apply(relabelled(s.aliceDB()))
	login.Open(s.db.Addr).AssertAlive()
}

// assertReported waits for a log line that names place and goes on to mention cause.
func (s *clusterSite) assertReported(place, cause string) {
	s.t.Helper()
	line := s.gateway.WaitLog(place)
	if _, explanation, _ := strings.Cut(line, place); !strings.Contains(explanation, cause) {
		s.t.Errorf("the report does not mention %q: %s", cause, line)
	}
}
