package e2e

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestASecondKeyDoesNotEscapeAGroupsRestrictions(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	second := testbed.NewKey(t)
	s.start(
		withGroups(s.aliceKeys(), "contractors"),
		testbed.Authorized("alice-spare", "alice", second.Line),
		s.aliceDBAndWeb(),
		testbed.Allows("contractors", "group:contractors: {deny: [%s]}", s.db.Addr),
	)
	login := s.gateway.Login("alice", second)
	s.assertReaches(login, s.web)
	login.AssertRefused(s.db.Addr)

	s.apply(testbed.Allows("contractors", "group:contractors: {locked: true}"))
	login.WaitEnded()
	s.gateway.AssertNoLogin("alice", second)
}

func TestASecondKeyDoesNotGetTheFirstKeysGroups(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	second := testbed.NewKey(t)
	s.start(
		withGroups(s.aliceKeys(), "dba"),
		testbed.Authorized("alice-spare", "alice", second.Line),
		testbed.Allows("dba", "group:dba: {dial: [%s]}", s.db.Addr),
	)
	s.assertReaches(s.gateway.Login("alice", s.aliceKey), s.db)
	s.gateway.Login("alice", second).AssertRefused(s.db.Addr)
}

func TestACertificateDoesNotWorkUnderAnotherLoginName(t *testing.T) {
	t.Parallel()
	for _, options := range []string{"cert-authority", `cert-authority,principals="staff"`} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			ca := testbed.NewKey(t)
			s.start(
				testbed.Authorized("company-ca", "*", options+" "+ca.Line),
				s.aliceDB(),
				testbed.Allows("freeze", "mallory: {locked: true}"),
			)
			s.assertReaches(s.gateway.Login("alice", ca.Certify(t, "-n", "alice,staff")), s.db)

			mallorys := ca.Certify(t, "-n", "mallory,staff")
			for _, name := range []string{"mallory", "Mallory", "alice", "nobody", "*"} {
				s.gateway.AssertNoLogin(name, mallorys)
			}
			// To sshd, a certificate that names nobody is good for anybody.
			s.gateway.AssertNoLogin("alice", ca.Certify(t))
		})
	}
}

func TestAMistakeBesideADenyDoesNotLiftItEvenAfterARestart(t *testing.T) {
	t.Parallel()
	for _, mistake := range []struct {
		name, allows string
		// locks says that the deny cannot be read, so that alice is locked out instead.
		locks bool
	}{
		{name: "a misspelt field", allows: "alice:\n  deny: [DB]\n  dail: [postgres:5432]"},
		{name: "a grant with no port", allows: "alice:\n  deny: [DB]\n  dial: [postgres]"},
		{name: "a bad time", allows: "alice:\n  deny: [DB]\n  expires: tomorrow"},
		{name: "a tag", allows: "alice:\n  deny: [DB]\n  when: !facts.x.frozen"},
		{name: "a bad entry for someone else", allows: "carol: 7\nalice:\n  deny: [DB]"},
		{name: "a deny with no port", allows: "alice:\n  deny: [127.0.0.1]", locks: true},
		{name: "a misspelt deny", allows: "alice:\n  denny: [DB]", locks: true},
		{name: "an unclosed list", allows: "alice:\n  deny: [DB", locks: true},
		{name: "a tab", allows: "alice:\n\tdeny: [DB]", locks: true},
	} {
		t.Run(mistake.name, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			s.start(s.aliceKeys(), s.aliceDBAndWeb(), s.denyDB("freeze"))
			assertRestricted := func() {
				s.gateway.WaitLog("freeze: allows: line")
				s.assertBystanderUndisturbed()
				if mistake.locks {
					s.gateway.AssertNoLogin("alice", s.aliceKey)
					return
				}
				login := s.gateway.Login("alice", s.aliceKey)
				login.AssertRefused(s.db.Addr)
				s.assertReaches(login, s.web)
			}

			s.apply(testbed.Allows("freeze", "%s", s.fillIn(mistake.allows)))
			s.settle()
			assertRestricted()
			s.restart()
			assertRestricted()
		})
	}
}

// A lenient YAML reader silently drops the deny in each of these.
func TestADenyIsNotLostToAmbiguousYAML(t *testing.T) {
	t.Parallel()
	for name, allows := range map[string]string{
		"in a second document":    "carol: {dial: [postgres:5432]}\n---\nalice: {deny: [DB]}",
		"before a duplicate user": "alice: {deny: [DB]}\nalice: {dial: [DB]}",
		"after a duplicate user":  "alice: {dial: [DB]}\nalice: {deny: [DB]}",
		"before a duplicate deny": "alice:\n  deny: [DB]\n  deny: [postgres:5432]",
		"with its indent lost":    "alice:\n  dial: [DB]\ndeny: [DB]",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			s.start(s.aliceKeys(), s.aliceDB())
			alice := s.connectAlice()

			s.apply(testbed.Allows("freeze", "%s", s.fillIn(allows)))

			alice.waitCut()
			s.gateway.WaitLog("freeze: allows: line")
			s.assertKeptFromDB()
			s.assertBystanderUndisturbed()
		})
	}
}

// YAML 1.1 reads these names as false and 83.
func TestNamesThatLookLikeOtherYAMLTypesStayNames(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	for _, user := range []string{"no", "0123", "false", "83"} {
		s.apply(testbed.Authorized("keys-"+user, user, s.aliceKey.Line))
	}
	s.start(testbed.Allows("odd-names", "%s", s.fillIn("no: {dial: [DB]}\n0123: {dial: [DB]}")))

	for meant, misread := range map[string]string{"no": "false", "0123": "83"} {
		s.assertReaches(s.gateway.Login(meant, s.aliceKey), s.db)
		s.gateway.Login(misread, s.aliceKey).AssertRefused(s.db.Addr)
	}
}

func TestADenyMovedDuringAnOutageNeverLapses(t *testing.T) {
	t.Parallel()
	// Lists are sorted by name, so try a new name that sorts before the old one, and one that sorts after it.
	for _, move := range []struct{ from, to string }{{"a-freeze", "z-freeze"}, {"z-freeze", "a-freeze"}} {
		t.Run(move.from+" to "+move.to, func(t *testing.T) {
			t.Parallel()
			s := newClusterSite(t)
			relay := s.behindRelay()
			s.start(s.aliceKeys(), s.aliceDB(), s.denyDB(move.from))
			login := s.gateway.Login("alice", s.aliceKey)

			relay.Cut()
			s.ns.Delete(t, move.from)
			// A gateway that applied these one by one would be without the deny for all that time.
			for i := range 100 {
				s.apply(testbed.Allows(fmt.Sprintf("m-%d", i), "alice: {dial: [host%d:80]}", i))
			}
			s.apply(s.denyDB(move.to))

			ctx, stopKnocking := context.WithCancel(t.Context())
			var knocker sync.WaitGroup
			t.Cleanup(knocker.Wait)
			knocker.Go(func() {
				for ctx.Err() == nil && s.db.Accepted() == 0 && !login.Ended() {
					_, _ = login.TryOpen(s.db.Addr) // the backend counts any success
				}
			})
			relay.Restore()
			s.settle()
			stopKnocking()
			knocker.Wait()

			login.AssertRefused(s.db.Addr)
			if s.db.Accepted() > 0 {
				t.Error("alice reached db while the gateway caught up")
			}
		})
	}
}

func TestANewKeyDoesNotApplyBeforeADenyAddedInTheSameOutage(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	gate := s.behindGate()
	carolKey := testbed.NewKey(t)
	s.start(s.aliceDBAndWeb(), testbed.Authorized("carol-keys", "carol", carolKey.Line))
	carol := s.gateway.Login("carol", carolKey)

	gate.Block("allows")
	gate.Block("authorized")
	s.waitOutageNoticed()
	s.apply(s.denyDB("freeze"), s.aliceKeys())
	s.ns.Delete(t, "carol-keys")

	// The keys come back first. Taking one away works at once, which shows that alice's has arrived too.
	gate.Unblock("authorized")
	carol.WaitEnded()
	s.assertKeptFromDB()
	s.assertBystanderUndisturbed()

	gate.Unblock("allows")
	login := s.gateway.Login("alice", s.aliceKey)
	login.AssertRefused(s.db.Addr)
	s.assertReaches(login, s.web)
}

func TestANewGrantDoesNotApplyToAKeyWhoseRemovalHasNotArrived(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	gate := s.behindGate()
	s.start(s.aliceKeys(), testbed.Allows("alice-web", "alice: {dial: [%s]}", s.web.Addr))
	leaked := s.gateway.Login("alice", s.aliceKey)
	stream := leaked.Open(s.web.Addr)

	gate.Block("authorized")
	testbed.Eventually(t, "the gateway counts the failed watch", func() bool { return s.watchBreaks("authorized", "failed") > 0 })
	s.ns.Delete(t, "alice-keys")
	s.apply(s.aliceDB())
	s.ns.Delete(t, "alice-web") // this cut shows that the grant has arrived too
	stream.WaitClosed()
	assertMentions(t, leaked.AssertRefused(s.db.Addr), "catching up")
	s.assertBystanderUndisturbed()

	gate.Unblock("authorized")
	leaked.WaitEnded()
	s.settle()
}

// assertKeptFromDB fails the test unless alice is turned down, at login or else at db.
func (s *clusterSite) assertKeptFromDB() {
	s.t.Helper()
	if login, err := s.gateway.TryLogin("alice", s.aliceKey); err == nil {
		login.AssertRefused(s.db.Addr)
	} else {
		s.gateway.AssertNoLogin("alice", s.aliceKey)
	}
}

// fillIn puts the backends' addresses in place of DB and WEB.
func (s *clusterSite) fillIn(text string) string {
	return strings.NewReplacer("DB", s.db.Addr, "WEB", s.web.Addr).Replace(text)
}
