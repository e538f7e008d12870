package bench

import (
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// Over distance, a turn must leave slow start and then span many round trips. So turns are longer, and fewer.
const (
	slowStartRoundTrips  = 29
	distantTurnFactor    = 5
	distantRoundsDivisor = 3
)

// BenchmarkDistance compares a link with ssh -L and with bare TCP, on packets that take 50 ms for a round trip.
func BenchmarkDistance(b *testing.B) {
	bareTCP := contender{name: "tcp", peer: true, start: direct.start}
	contenders, withPlain := []contender{bareTCP, openSSH, fastLink}, []contender{bareTCP, openSSH, fastLink, plainLink}
	for _, congestion := range []testbed.Congestion{testbed.Cubic, testbed.BBR} {
		stock := testbed.Network{RoundTrip: 50 * time.Millisecond, Congestion: congestion, Buffers: testbed.StockBuffers}
		lossy, large := stock, stock
		lossy.Loss = 0.001
		large.Buffers = testbed.LargeBuffers
		// What depends little on the algorithm is measured only under Linux's default, to save time.
		isDefault := congestion == testbed.Cubic

		b.Run(string(congestion), func(b *testing.B) {
			b.Run("stock", func(b *testing.B) {
				contest{network: stock, contenders: contenders}.run(b, upload, upload8, besideBulk8)
				if isDefault {
					contest{network: stock, contenders: contenders}.run(b, download8, cold)
					contest{network: stock, contenders: withPlain}.run(b, firstReply)
				}
			})
			b.Run("lossy", func(b *testing.B) { contest{network: lossy, contenders: contenders}.run(b, upload, upload8) })
			b.Run("large", func(b *testing.B) { contest{network: large, contenders: contenders}.run(b, upload) })
			if isDefault {
				b.Run("export", func(b *testing.B) { // bare TCP has no such direction
					contest{network: stock, export: true, contenders: contenders[1:]}.run(b, upload8)
					contest{network: stock, export: true, contenders: withPlain[1:]}.run(b, firstReply)
				})
			}
		})
	}
}

// measureOverDistance starts the contender anew for each turn. Otherwise a connection that lasts would carry its windows
// and its memory of losses from turn to turn, while a new connection would not.
func (c contest) measureOverDistance(b *testing.B, load load) [][]figures {
	binary := testbed.Binary(b) // the build may need the host's network
	distance := testbed.NewDistance(b, c.network)
	distance.Enter(b)
	results := c.takeTurns(b, *rounds/distantRoundsDivisor, func(i int) (figures, error) {
		// With a backend for each turn, the late bytes of one turn do not count in the next.
		s := site{b: b, backend: startBackend(b), distance: distance, rtt: c.network.RoundTrip, export: c.export, binary: binary}
		route := c.contenders[i].start(s)
		for _, process := range route.processes {
			defer process.Kill()
		}
		return load.run(s.turnOf(route))
	})
	b.ReportMetric(float64(distance.Packets(b).Overflowed), "overflowed-packets")
	return results
}
