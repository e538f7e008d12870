package e2e

import (
	"fmt"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// rule returns one item of a list of rules.
func rule(bind, target string) string {
	return fmt.Sprintf("- {bind: [%q], proxy: [%q]}\n", spelt(bind), spelt(target))
}

func TestRemovedRuleClosesItsListenerAndStreamsAndLeavesTheOthers(t *testing.T) {
	t.Parallel()
	s, kept, removed, added := startSite(t), testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	s.apply(testbed.Rules("tunnel", "%s", rule(kept, s.backend.Addr)+rule(removed, s.backend.Addr)))
	bystander, loser := echoing(t, kept), echoing(t, removed)
	farEnd := s.backend.Last()

	s.apply(testbed.Rules("tunnel", "%s", rule(added, s.backend.Addr)+rule(kept, s.backend.Addr)))
	assertReset(t, loser)
	if farEnd.WaitEnded() == nil {
		t.Error("the backend saw a clean end, want a reset")
	}
	waitReleased(t, removed)
	echoing(t, added)
	bystander.AssertAlive()
}

func TestRuleThatIsReformattedOrMovedToAnotherConfigMapIsUntouched(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr)
	stream := echoing(t, addr)

	const reformatted = "# the same rule\n- proxy:\n  - %s\n  bind:\n  - %s\n"
	s.apply(testbed.Rules("tunnel", reformatted, s.backend.Addr, addr))
	stream.AssertAlive()

	s.forwardByRule(addr, s.backend.Addr)
	s.apply(testbed.Rules("new-home", reformatted, s.backend.Addr, addr))
	s.dir.Delete("tunnel")
	s.settle()
	stream.AssertAlive()

	s.dir.Delete("new-home")
	stream.WaitClosed()
}

func TestRuleWithANewTargetTakesOverItsPort(t *testing.T) {
	t.Parallel()
	s, next := startSite(t), testbed.StartBackend(t)
	addr := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr)
	old := echoing(t, addr)

	s.forwardByRule(addr, next.Addr)
	old.WaitClosed()
	testbed.Eventually(t, "the port leads to the new target", func() bool {
		return testbed.Dial(t, addr).Echo() == nil && next.Accepted() > 0
	})
}

func TestRuleOnABusyPortSaysWhyAndRetries(t *testing.T) {
	t.Parallel()
	s, busy, free := startSite(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	squatter := testbed.Listen(t, busy)
	s.apply(testbed.Rules("tunnel", "%s", rule(busy, s.backend.Addr)+rule(free, s.backend.Addr)))

	s.WaitLog(busy, "address already in use")
	echoing(t, free)
	if !s.Ready() {
		t.Error("one stuck rule made the gateway unready")
	}
	squatter.Close()
	echoing(t, busy)
}

func TestRuleWhoseTargetIsDownSaysWhyAndServesOnceItIsUp(t *testing.T) {
	t.Parallel()
	s, target := startSite(t), testbed.FreeAddr(t)
	addr := s.forwardByRule(testbed.FreeAddr(t), target)

	testbed.Dial(t, addr).WaitClosed()
	s.Stdout.WaitFor(`"tunnel"`, target, "refused")
	testbed.Serve(t, testbed.Listen(t, target), testbed.Echo)
	echoing(t, addr)
}

func TestUnreadableEditKeepsTheLastGoodRules(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr)
	stream := echoing(t, addr)

	for _, edit := range []struct{ text, cause string }{
		{"- bind: [", "line"},
		{rule(addr, "postgres"), "has no port"},
		{fmt.Sprintf("- {bind: [%q], prxy: [%q]}", addr, s.backend.Addr), "prxy"},
		{fmt.Sprintf("- {bind: [%q], proxy: [%q, %q]}", addr, s.backend.Addr, "cmd:true"), "proxy[1]"},
	} {
		s.apply(testbed.Rules("tunnel", "%s", edit.text))
		s.WaitLog("tunnel: tunnel", edit.cause)
		stream.AssertAlive()
		echoing(t, addr)
	}

	s.dir.Delete("tunnel")
	stream.WaitClosed()
	waitReleased(t, addr)
}

func TestRulesPortIsNeverGivenToAClient(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr := s.grantedAddr()
	client := s.login()
	listener, err := client.Listen("tcp", addr)
	must(t, err)
	holder := testbed.Serve(t, listener, testbed.Echo)
	held := echoing(t, addr)

	s.forwardByRule(addr, s.backend.Addr)
	held.WaitClosed()
	testbed.Eventually(t, "the rule has the port", func() bool {
		return testbed.Dial(t, addr).Echo() == nil && s.backend.Accepted() > 0
	})
	assertCannotListen(t, s.login(), addr)
	if n := holder.Accepted(); n != 1 {
		t.Errorf("the client got %d connections, want only the one from before the rule", n)
	}
}

func TestRuleOpensAFurtherSSHListenerOnTheSameAccessTable(t *testing.T) {
	t.Parallel()
	s, addr := startSite(t), testbed.FreeAddr(t)
	s.apply(testbed.Rules("side-door", `[{"bind": ["ssh://%s"], "proxy": ["-"]}]`, addr))
	sideDoor := s.Via(addr)
	client, bystander := sideDoor.Login("alice", s.key), s.login()
	stream := client.Open(s.backend.Addr)
	stream.AssertAlive()
	sideDoor.AssertNoLogin("alice", testbed.NewKey(t))

	s.dir.Delete("alice-db")
	stream.WaitClosed()
	client.AssertRefused(s.backend.Addr)

	s.dir.Delete("side-door")
	client.WaitEnded()
	waitReleased(t, addr)
	bystander.AssertRefused(s.backend.Addr) // an answer shows that this login lives
}
