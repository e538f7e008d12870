package soak

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// site is all that the soak runs on.
type site struct {
	t        *testing.T
	ns       *testbed.Namespace
	replicas []*replica
	peer     *testbed.Gateway
	key      testbed.Key     // of every user
	account  testbed.Account // the replicas', with no relay in between
	editor   *editor
	backup   testbed.EtcdBackup // from before the first guest

	echo      *testbed.Backend // the guests' target
	forbidden *testbed.Backend // nobody's
	stalled   *stalledTarget   // mallory's
}

type replica struct {
	*testbed.Gateway

	pod     string
	sshAddr string // the same after a restart
	// The networks to the API server, and from the peer.
	api, link *testbed.Relay

	direct, imported, exported *route
	forbiddenImport            string // a port at the peer, whose rule asks for site.forbidden

	revocations atomic.Int64 // of streams that had been seen to work
	refusals    atomic.Int64 // rounds in which all that was never granted was asked for, and refused
}

// startSite links the peer to the first replica by a fast link, and to the second by plain SSH.
func startSite(t *testing.T) *site {
	cluster, hostKey := testbed.StartCluster(t), testbed.NewKey(t)
	s := &site{t: t, ns: cluster.NewNamespace(t), key: testbed.NewKey(t), echo: testbed.StartBackend(t), forbidden: testbed.StartBackend(t)}
	installation := s.ns.Install(t)
	s.account, s.editor, s.stalled = installation.Account, &editor{site: s}, startStalledTarget(t)
	checker := startChecker(t)
	s.ns.Apply(t, testbed.Authorized("alice-key", "alice", s.key.Line), testbed.Authorized("peer-key", "peer", s.key.Line),
		testbed.Allows("dials", "alice: {dial: [%q]}\npeer: {dial: [%[1]q]}", checker),
		testbed.Authorized(guestKeys, "nobody", s.key.Line), testbed.Allows(guestGrant, "{}"),
		testbed.Authorized("mallory-key", "mallory", s.key.Line),
		testbed.Allows("mallory-grant", `mallory: {dial: [%q, %q], listen: ["127.0.0.1:*"]}`, s.echo.Addr, s.stalled.addr))
	s.grantVisitor()

	var rules strings.Builder
	for _, kind := range []string{"fast", "plain"} {
		pod, imported, exported := installation.NewPod(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
		r := &replica{
			pod: pod.Name, sshAddr: testbed.FreeAddr(t), api: testbed.StartRelay(t, cluster.Admin.Addr), forbiddenImport: testbed.FreeAddr(t),
		}
		s.ns.Apply(t, testbed.Allows("export-"+kind, "peer: {listen: [%q]}", exported))
		installation.Account = s.account.Via(r.api)
		flags := []string{"--fast-links=true", smallBuffer}
		if kind == "plain" {
			flags = []string{"--fast-links=false", smallMemory}
		}
		flags = append(flags, "--ssh-listen", r.sshAddr, "--identity", hostKey.Path)
		r.Gateway = installation.Start(t, pod, append(flags, limitFlags...)...)
		r.link = testbed.StartRelay(t, r.sshAddr)
		r.direct = sshRoute("login at the "+kind+" replica", r.sshAddr, testbed.ClientConfig("alice", s.key), checker)
		r.imported, r.exported = tcpRoute(kind+" import", imported), tcpRoute(kind+" export", exported)
		s.replicas = append(s.replicas, r)

		hop := fmt.Sprintf("ssh://peer@%s?host_key=%s", r.link.Addr, hostKey.Fingerprint)
		fmt.Fprintf(&rules, "- {bind: [%q], proxy: [%q, %q]}\n", imported, checker, hop)
		fmt.Fprintf(&rules, "- {bind: [%q], proxy: [%q, %q]}\n", r.forbiddenImport, s.forbidden.Addr, hop)
		fmt.Fprintf(&rules, "- {bind: [%q, %q], proxy: [%q]}\n", exported, hop, checker)
	}
	s.peer = testbed.StartGateway(t, "--dir", testbed.NewDir(t, testbed.Rules("links", "%s", &rules)).Path, "--identity", s.key.Path)
	for _, fast := range []string{"true", "false"} {
		s.peer.WaitLog("the link is up", fast)
	}
	s.backup = cluster.BackUpEtcd(t)
	return s
}

func (s *site) routes() (all []*route) {
	for _, r := range s.replicas {
		all = append(all, r.direct, r.imported, r.exported)
	}
	return all
}

// waitHealthy waits until every kind of traffic has happened anew, so that each fault meets them all.
func (s *site) waitHealthy() {
	s.t.Helper()
	counters := map[string]*atomic.Int64{}
	for _, route := range s.routes() {
		counters[route.name+" completes a stream"] = &route.complete
		counters[route.name+" carries an endless stream"] = &route.endlessBlocks
	}
	for _, r := range s.replicas {
		counters[r.pod+" enforces a revocation"] = &r.revocations
		counters[r.pod+" refuses what was never granted"] = &r.refusals
	}
	s.expectRise(counters)()
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// expectRise notes the counters, and returns what waits until each has risen.
func (s *site) expectRise(counters map[string]*atomic.Int64) (wait func()) {
	before := map[string]int64{}
	for what, counter := range counters {
		before[what] = counter.Load()
	}
	return func() {
		s.t.Helper()
		for what, counter := range counters {
			testbed.Within(s.t, recoveryPatience, what, func() bool { return counter.Load() > before[what] || s.t.Failed() })
		}
	}
}
