package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// clusterSite is the fixture of the tests against a real API server: a namespace, its gateway, and two users. A test changes alice's
// access to db. That must not affect bob, the bystander.
type clusterSite struct {
	t  *testing.T
	ns *testbed.Namespace
	// installation gives the gateway the shipped rights, arguments and environment.
	installation *testbed.Installation

	aliceKey, bobKey testbed.Key
	db, web          *testbed.Backend

	// These are set by start.
	gateway   *testbed.Gateway
	bob       *testbed.Client
	bobStream *testbed.Stream

	markers int
}

func newClusterSite(t *testing.T) *clusterSite {
	t.Helper()
	return newClusterSiteOn(t, testbed.SharedCluster(t))
}

func newClusterSiteOn(t *testing.T, cluster *testbed.Cluster) *clusterSite {
	t.Helper()
	ns := cluster.NewNamespace(t)
	s := &clusterSite{
		t: t, ns: ns, installation: ns.Install(t),
		aliceKey: testbed.NewKey(t), bobKey: testbed.NewKey(t),
		db: testbed.StartBackend(t), web: testbed.StartBackend(t),
	}
	s.apply(testbed.Authorized("bob-keys", "bob", s.bobKey.Line), testbed.Allows("bob-web", "bob: {dial: [%s]}", s.web.Addr))
	return s
}

// aliceKeys lets alice log in.
func (s *clusterSite) aliceKeys() *corev1.ConfigMap {
	return testbed.Authorized("alice-keys", "alice", s.aliceKey.Line)
}

// aliceDB lets alice reach db.
func (s *clusterSite) aliceDB() *corev1.ConfigMap {
	return testbed.Allows("alice-db", "alice: {dial: [%s]}", s.db.Addr)
}

// aliceDBAndWeb lets alice reach both backends, so that a test can tell a deny from a lock.
func (s *clusterSite) aliceDBAndWeb() *corev1.ConfigMap {
	return testbed.Allows("alice-db", "alice: {dial: [%s, %s]}", s.db.Addr, s.web.Addr)
}

// denyDB keeps alice from db.
func (s *clusterSite) denyDB(name string) *corev1.ConfigMap {
	return testbed.Allows(name, "alice: {deny: [%s]}", s.db.Addr)
}

// behindRelay connects the gateway to the API server through a relay. Call it before start.
func (s *clusterSite) behindRelay() *testbed.Relay {
	relay := testbed.StartRelay(s.t, s.installation.Account.Addr)
	s.installation.Account = s.installation.Account.Via(relay)
	return relay
}

// behindGate connects the gateway to the API server through a WatchGate. Call it before start.
func (s *clusterSite) behindGate() *testbed.WatchGate {
	gate := testbed.StartWatchGate(s.t, s.installation.Account)
	s.installation.Account = gate.Account
	return gate
}

// start applies the ConfigMaps, starts the gateway and connects bob.
func (s *clusterSite) start(configMaps ...*corev1.ConfigMap) {
	s.t.Helper()
	s.apply(configMaps...)
	s.launch()
	s.waitReady()
}

// launch runs the gateway without waiting for it to be ready. The namespace is the kubeconfig's.
func (s *clusterSite) launch(args ...string) {
	s.t.Helper()
	s.gateway = s.installation.Launch(s.t, s.installation.NewPod(s.t), args...)
}

// waitReady waits for the gateway and connects bob.
func (s *clusterSite) waitReady() {
	s.t.Helper()
	s.gateway.WaitReady()
	s.bob = s.gateway.Login("bob", s.bobKey)
	s.bobStream = s.bob.Open(s.web.Addr)
	s.bobStream.AssertAlive()
}

func (s *clusterSite) restart() {
	s.t.Helper()
	s.gateway.Restart()
	s.waitReady()
}

func (s *clusterSite) apply(configMaps ...*corev1.ConfigMap) {
	s.t.Helper()
	s.ns.Apply(s.t, configMaps...)
}

// settle waits until every write so far is enforced, so that a test can assert that something did
// not happen. Each kind's events arrive in order, so it is enough to see a later write of each work.
func (s *clusterSite) settle() {
	s.t.Helper()
	s.markers++
	user := fmt.Sprintf("marker%d", s.markers)
	s.apply(testbed.Authorized("marker-keys", user, s.bobKey.Line), testbed.Allows("marker-web", "%s: {dial: [%s]}", user, s.web.Addr))
	marker := s.gateway.Login(user, s.bobKey)
	marker.Open(s.web.Addr)
	marker.Close()
}

// watchBreaks reads the gateway's count of a kind's broken watches.
func (s *clusterSite) watchBreaks(kind, reason string) float64 {
	s.t.Helper()
	return s.gateway.Metric(fmt.Sprintf("postern_watch_breaks_total{kind=%q,reason=%q}", kind, reason))
}

// waitOutageNoticed waits until the gateway knows that it has lost the watches that govern access.
func (s *clusterSite) waitOutageNoticed() {
	s.t.Helper()
	testbed.Eventually(s.t, "the gateway counts its failed watches", func() bool {
		return s.watchBreaks("allows", "failed") > 0 && s.watchBreaks("authorized", "failed") > 0
	})
}

// assertBystanderUndisturbed checks bob's first stream, his login, and a new login.
func (s *clusterSite) assertBystanderUndisturbed() {
	s.t.Helper()
	s.bobStream.AssertAlive()
	s.assertReaches(s.bob, s.web)
	again, err := s.gateway.TryLogin("bob", s.bobKey)
	if err != nil {
		s.t.Fatalf("the bystander cannot log in: %v", err)
	}
	s.assertReaches(again, s.web)
}

// assertReaches fails the test unless the client gets an echo from the backend at the first try.
func (s *clusterSite) assertReaches(client *testbed.Client, backend *testbed.Backend) {
	s.t.Helper()
	stream, err := client.TryOpen(backend.Addr)
	if err != nil {
		s.t.Fatalf("%s cannot reach %s: %v", client.User(), backend.Addr, err)
	}
	stream.AssertAlive()
}

// dbSession is a login with one live stream to db, seen from both ends.
type dbSession struct {
	login  *testbed.Client
	stream *testbed.Stream
	farEnd *testbed.BackendConn
}

func (s *clusterSite) connectAlice() dbSession {
	s.t.Helper()
	login := s.gateway.Login("alice", s.aliceKey)
	stream := login.Open(s.db.Addr)
	stream.AssertAlive()
	return dbSession{login: login, stream: stream, farEnd: s.db.Last()}
}

// waitCut waits for both ends to be closed. The backend's goes first: the client has done nothing
// by then that could have closed it.
func (d dbSession) waitCut() {
	_ = d.farEnd.WaitEnded() // a reset or a clean end will do
	d.stream.WaitClosed()
}
