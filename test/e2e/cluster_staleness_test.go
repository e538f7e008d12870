package e2e

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMaxStalenessRefusesWhatIsNewUntilTheAPIServerIsBack(t *testing.T) {
	t.Parallel()
	s, ruleAddr := newClusterSite(t), testbed.FreeAddr(t)
	relay := s.behindRelay()
	s.apply(testbed.Rules("tunnel", "%s", importRule(ruleAddr, s.db.Addr)))
	s.launch("--max-staleness", "500ms")
	s.waitReady()
	ruleStream := waitEchoing(t, ruleAddr)

	relay.Cut()
	testbed.Eventually(t, "the gateway is too stale", func() bool { return s.gateway.Metric("postern_too_stale") == 1 })
	s.gateway.AssertNoLogin("bob", s.bobKey)
	assertMentions(t, s.bob.AssertRefused(s.web.Addr), "--max-staleness")
	assertLeadsNowhere(t, ruleAddr)
	s.bobStream.AssertAlive()
	ruleStream.AssertAlive()

	relay.Restore()
	testbed.Eventually(t, "the gateway is in touch", func() bool { return s.gateway.Metric("postern_too_stale") == 0 })
	s.assertBystanderUndisturbed()
	echoing(t, ruleAddr)
	ruleStream.AssertAlive()
}
