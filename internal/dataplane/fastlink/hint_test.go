package fastlink

import (
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

func TestOnlyFullBuffersOnALongPathCountAsTheLimit(t *testing.T) {
	const far, near, mostly = 50 * time.Millisecond, 50 * time.Microsecond, 800 * time.Millisecond
	for name, c := range map[string]struct {
		afterASecond stream.Sending
		want         bool
	}{
		"a long path":          {stream.Sending{Delivered: 60e6, BufferLimited: mostly, MinRoundTrip: far}, true},
		"a narrow long path":   {stream.Sending{Delivered: 60e6, MinRoundTrip: far}, false},
		"a slow receiver":      {stream.Sending{Delivered: 1e6, BufferLimited: mostly, MinRoundTrip: far}, false},
		"a busy host close by": {stream.Sending{Delivered: 900e6, BufferLimited: mostly, MinRoundTrip: near}, false},
	} {
		if got := limitedBetween(stream.Sending{}, c.afterASecond, time.Second); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
