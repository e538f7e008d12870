package e2e

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestKubectlLabelOpensAStockSSHTunnelAndUnlabelCutsIt(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	unlabelled := s.aliceDB()
	unlabelled.Labels = nil
	s.start(s.aliceKeys(), unlabelled)
	label := func(change string) {
		testbed.MustRun(t, testbed.Command(testbed.Tool(t, "kubectl"), "label", "configmap", "alice-db", change,
			"--kubeconfig", s.ns.Cluster.Admin.Kubeconfig(t), "--namespace", s.ns.Name, "--cache-dir", t.TempDir()))
	}
	local := testbed.FreeAddr(t)
	ssh := testbed.Start(t, s.gateway.SSH("alice", s.aliceKey, "-N", "-L", local+":"+s.db.Addr))
	assertRefused := func(times int) {
		testbed.Dial(t, local).WaitClosed()
		testbed.Eventually(t, "ssh reports the refusal", func() bool {
			return len(ssh.Stderr.Lines("administratively prohibited", s.db.Addr)) == times
		})
	}
	assertRefused(1)

	label(testbed.LabelKey + "=allows")
	s.settle()
	session := dbSession{stream: echoing(t, local), farEnd: s.db.Last()}

	label(testbed.LabelKey + "-")
	session.waitCut()
	assertRefused(2)
	s.assertBystanderUndisturbed()
}

// A revocation is one way to take db from alice.
type revocation struct {
	name string
	// given changes how she has it, from aliceKeys and aliceDB. It may be nil.
	given  func(*clusterSite)
	revoke func(*clusterSite)
	// endsLogin says that she loses her login, and not just the grant.
	endsLogin bool
}

var revocations = []revocation{
	{name: "unlabel the grant", revoke: editing("alice-db", removeLabels)},
	{name: "unlabel the keys", revoke: editing("alice-keys", removeLabels), endsLogin: true},
	{name: "delete the grant", revoke: deleting("alice-db")},
	{name: "delete the keys", revoke: deleting("alice-keys"), endsLogin: true},
	{name: "empty the grant", revoke: editing("alice-db", removeData)},
	{name: "empty the keys", revoke: editing("alice-keys", removeData), endsLogin: true},
	{name: "delete the grant under a finalizer", given: editing("alice-db", addFinalizer), revoke: deleting("alice-db")},
	{name: "delete the keys under a finalizer", given: editing("alice-keys", addFinalizer), revoke: deleting("alice-keys"), endsLogin: true},
	{
		name:   "relabel the grant as another kind",
		revoke: editing("alice-db", func(cm *corev1.ConfigMap) { cm.Labels[testbed.LabelKey] = "rules" }),
	},
	{
		name:   "edit out the target",
		given:  func(s *clusterSite) { s.apply(s.aliceDBAndWeb()) },
		revoke: func(s *clusterSite) { s.apply(testbed.Allows("alice-db", "alice: {dial: [%s]}", s.web.Addr)) },
	},
	{
		name: "edit out the user from a ConfigMap shared with the bystander",
		given: func(s *clusterSite) {
			s.ns.Delete(s.t, "bob-web")
			s.apply(testbed.Allows("alice-db", "alice: {dial: [%s]}\nbob: {dial: [%s]}", s.db.Addr, s.web.Addr))
		},
		revoke: func(s *clusterSite) { s.apply(testbed.Allows("alice-db", "bob: {dial: [%s]}", s.web.Addr)) },
	},
	{
		name:      "replace the key",
		revoke:    func(s *clusterSite) { s.apply(testbed.Authorized("alice-keys", "alice", testbed.NewKey(s.t).Line)) },
		endsLogin: true,
	},
	{
		name: "list the key as revoked",
		revoke: func(s *clusterSite) {
			s.apply(testbed.ConfigMap("stolen", "authorized", map[string]string{"revoked_keys": s.aliceKey.Fingerprint}))
		},
		endsLogin: true,
	},
	{
		name: "narrow the key's options",
		revoke: func(s *clusterSite) {
			s.apply(testbed.Authorized("alice-keys", "alice", fmt.Sprintf("permitopen=%q %s", s.web.Addr, s.aliceKey.Line)))
		},
	},
	{
		name:      "rename the user",
		revoke:    editing("alice-keys", func(cm *corev1.ConfigMap) { cm.Data["user"] = "alicia" }),
		endsLogin: true,
	},
	{
		name: "leave the group",
		given: func(s *clusterSite) {
			s.apply(withGroups(s.aliceKeys(), "dba, oncall"), testbed.Allows("alice-db", "group:dba: {dial: [%s]}", s.db.Addr))
		},
		revoke: func(s *clusterSite) { s.apply(withGroups(s.aliceKeys(), "oncall")) },
	},
	{
		name:   "join a denied group",
		given:  func(s *clusterSite) { s.apply(testbed.Allows("interns", "group:interns: {deny: [%s]}", s.db.Addr)) },
		revoke: func(s *clusterSite) { s.apply(withGroups(s.aliceKeys(), "interns")) },
	},
	{name: "deny", revoke: func(s *clusterSite) { s.apply(s.denyDB("freeze")) }},
	{name: "lock", revoke: func(s *clusterSite) { s.apply(testbed.Allows("freeze", "alice: {locked: true}")) }, endsLogin: true},
	{
		name:      "lock the group",
		given:     func(s *clusterSite) { s.apply(withGroups(s.aliceKeys(), "dba")) },
		revoke:    func(s *clusterSite) { s.apply(testbed.Allows("freeze", "group:dba: {locked: true}")) },
		endsLogin: true,
	},
	// The two times lie ahead when they are written, so the cut must come with no event to prompt it.
	{
		name: "let the grant expire",
		revoke: func(s *clusterSite) {
			s.apply(testbed.Allows("alice-db", "alice: {dial: [%s], expires: %q}", s.db.Addr, wholeSecondIn(2*time.Second).Format(time.RFC3339)))
		},
	},
	{
		name: "let the key expire",
		revoke: func(s *clusterSite) {
			option := fmt.Sprintf(`expiry-time="%sZ" `, wholeSecondIn(2*time.Second).Format("20060102150405"))
			s.apply(testbed.Authorized("alice-keys", "alice", option+s.aliceKey.Line))
		},
		endsLogin: true,
	},
}

func TestRevokingCutsLiveStreamsAndRefusesNewOnes(t *testing.T) {
	t.Parallel()
	runRevocations(t, func(*clusterSite) {})
}

// A debounce that every event restarts would never get to the revocation.
func TestRevokingWorksDuringASteadyFlowOfOtherEdits(t *testing.T) {
	t.Parallel()
	runRevocations(t, (*clusterSite).keepEditing)
}

func runRevocations(t *testing.T, beforeRevoking func(*clusterSite)) {
	for _, r := range revocations {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			s.apply(s.aliceKeys(), s.aliceDB())
			if r.given != nil {
				r.given(s)
			}
			s.start()
			alice := s.connectAlice()

			beforeRevoking(s)
			r.revoke(s)

			alice.waitCut()
			if r.endsLogin {
				alice.login.WaitEnded()
				s.gateway.AssertNoLogin("alice", s.aliceKey)
			} else {
				alice.login.AssertRefused(s.db.Addr)
				s.gateway.Login("alice", s.aliceKey).AssertRefused(s.db.Addr)
			}
			s.assertBystanderUndisturbed()
		})
	}
}

// keepEditing edits ConfigMaps of both kinds until the test ends. They name the bystander, so that
// his streams are judged anew each time.
func (s *clusterSite) keepEditing() {
	edits := func(round int) []*corev1.ConfigMap {
		return []*corev1.ConfigMap{
			testbed.Allows("busy-grant", "bob: {dial: [host%d:80]}", round),
			withGroups(testbed.Authorized("busy-keys", "bob", s.bobKey.Line), fmt.Sprintf("team%d", round)),
		}
	}
	s.apply(edits(0)...)
	ctx := s.t.Context()
	var editor sync.WaitGroup
	s.t.Cleanup(editor.Wait)
	editor.Go(func() {
		for round, pace := 1, time.Tick(20*time.Millisecond); ctx.Err() == nil; round++ {
			for _, cm := range edits(round) {
				if _, err := s.ns.ConfigMaps().Update(context.WithoutCancel(ctx), cm, metav1.UpdateOptions{}); err != nil {
					s.t.Errorf("editing %s: %v", cm.Name, err)
					return
				}
			}
			<-pace
		}
	})
}

func TestRevokingOneTargetKeepsTheUsersOtherStreamsOpen(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(s.aliceKeys(), s.aliceDBAndWeb())
	alice := s.connectAlice()
	toWeb := alice.login.Open(s.web.Addr)

	s.apply(s.denyDB("freeze"))

	alice.waitCut()
	toWeb.AssertAlive()
}

func TestAStreamStaysOpenUntilItsLastGrantIsRemoved(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	twin := s.aliceDB()
	twin.Name = "alice-db-too"
	s.start(s.aliceKeys(), s.aliceDB(), twin)
	alice := s.connectAlice()

	s.ns.Delete(t, "alice-db")
	s.settle()
	alice.stream.AssertAlive()

	s.ns.Delete(t, twin.Name)
	alice.waitCut()
}

func editing(name string, change func(*corev1.ConfigMap)) func(*clusterSite) {
	return func(s *clusterSite) { s.ns.Edit(s.t, name, change) }
}

func deleting(name string) func(*clusterSite) {
	return func(s *clusterSite) { s.ns.Delete(s.t, name) }
}

func removeLabels(cm *corev1.ConfigMap) { cm.Labels = nil }
func removeData(cm *corev1.ConfigMap)   { cm.Data = nil }
func addFinalizer(cm *corev1.ConfigMap) { cm.Finalizers = []string{"example.com/backup"} }

func withGroups(authorized *corev1.ConfigMap, groups string) *corev1.ConfigMap {
	authorized.Data["groups"] = groups
	return authorized
}
