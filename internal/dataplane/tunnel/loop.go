package tunnel

import (
	"errors"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

var errLoop = errors.New("the rule's target leads back to the rule itself")

// A loopDetector follows a stream back through the rules of this process that it has come through.
// It cannot see a loop that leaves the process or passes a NAT. The limits on streams bound those.
type loopDetector struct {
	mu      sync.Mutex
	dialled map[stream.ConnID]passage
}

// A passage records that a stream passed through one rule.
type passage struct {
	tunnel   *tunnel
	accepted stream.ConnID
	upstream *upstream
}

// add records a passage until remove is called. If the stream has been through the same rule
// before, looping is the upstream that it used then.
func (d *loopDetector) add(dialled stream.ConnID, p passage) (looping *upstream, remove func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier := p
	for range len(d.dialled) { // a bound, in case a port was used again
		var found bool
		earlier, found = d.dialled[earlier.accepted]
		if !found {
			break
		}
		if earlier.tunnel == p.tunnel {
			looping = earlier.upstream
			break
		}
	}
	if dialled == (stream.ConnID{}) {
		return looping, func() {}
	}
	d.dialled[dialled] = p
	return looping, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.dialled, dialled)
	}
}
