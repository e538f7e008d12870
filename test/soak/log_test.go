package soak

import (
	"fmt"
	"strings"

	"github.com/postern-dev/postern/test/testbed"
)

// pipeCapacity is that of Linux, and no less than that of other systems.
const pipeCapacity = 64 << 10

// blockLog stops reading a replica's standard error, fills the pipe with the errors of invalid ConfigMaps,
// and expects all traffic and revocations to go on.
func blockLog(s *site, c chance) {
	const invalidConfigMaps = 40
	log := c.replica.Stderr
	log.Block()
	defer log.Unblock()
	readBefore := len(log.String())
	for i := range invalidConfigMaps {
		var entries strings.Builder
		for j := range 20 {
			fmt.Fprintf(&entries, "nobody-%d-%d: {dial: [%s]}\n", i, j, strings.Repeat("no-port.", 25))
		}
		s.ns.Apply(s.t, testbed.Allows(fmt.Sprint("invalid-", i), "%s", &entries))
	}
	testbed.Eventually(s.t, "the replica has read the invalid ConfigMaps", func() bool {
		return c.replica.Metric(`postern_invalid_configmaps{kind="allows"}`) == invalidConfigMaps
	})
	s.waitHealthy()

	log.Unblock()
	testbed.Eventually(s.t, "more was logged than the pipe holds", func() bool { return len(log.String())-readBefore > 2*pipeCapacity })
	for i := range invalidConfigMaps {
		s.ns.Delete(s.t, fmt.Sprint("invalid-", i))
	}
}
