package fastlink

import (
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// BufferLimited reports whether socket buffers have recently limited a stream, in either direction. Only the client knows of both.
func (s *Session) BufferLimited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.limitedUntil)
}

// sampleBuffers reports whether buffers have limited a bulk connection since the last sample.
func (s *Session) sampleBuffers(now time.Time) (limited bool) {
	for _, c := range s.bulk {
		sample := c.tcp.Sending()
		limited = limited || limitedBetween(c.sampled, sample, now.Sub(c.sampledAt))
		c.sampled, c.sampledAt = sample, now
	}
	return limited
}

// limitedBetween ignores buffers that are full although few bytes are delivered in a round trip. The receiver is then
// slow, and larger buffers would not help.
func limitedBetween(before, after stream.Sending, period time.Duration) bool {
	const leastInFlight = 1 << 20
	inFlight := (float64(after.Delivered) - float64(before.Delivered)) * after.MinRoundTrip.Seconds() / period.Seconds()
	return inFlight >= leastInFlight && after.BufferLimited-before.BufferLimited > period/4
}
