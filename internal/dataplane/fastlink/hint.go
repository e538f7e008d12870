package fastlink

import "time"

// BufferLimited reports whether socket buffers have recently limited a stream, in either direction. Only the client knows of both.
func (s *Session) BufferLimited() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Now().Before(s.limitedUntil)
}

// sampleBuffers reports whether buffers have limited a bulk connection since the last sample. A slow receiver fills them too, but
// then few bytes are delivered in a round trip, and larger buffers would not help.
func (s *Session) sampleBuffers(now time.Time) (limited bool) {
	const leastInFlight = 1 << 20
	for _, c := range s.bulk {
		sample, period := c.tcp.Sending(), now.Sub(c.sampledAt)
		inFlight := float64(sample.Delivered-c.sampled.Delivered) * sample.MinRoundTrip.Seconds() / period.Seconds()
		if sample.Delivered > c.sampled.Delivered && inFlight >= leastInFlight && sample.BufferLimited-c.sampled.BufferLimited > period/4 {
			limited = true
		}
		c.sampled, c.sampledAt = sample, now
	}
	return limited
}
