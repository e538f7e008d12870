package changes

import (
	"maps"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/enforce"
)

// Limits on the versions that wait to be written. Each keeps its edited ConfigMaps in memory, both as text and parsed. Past either limit, a
// new version is merged with the one before it.
const (
	maxQueuedVersions = 512
	maxQueuedText     = 4 << 20
)

// A step is one version of the table, or the last of several that were merged.
type step struct {
	enforce.Version
	since    time.Time // the At of the first
	versions int
	text     int // bytes in the edited ConfigMaps, those that were merged away included
}

// A queue passes versions from the State to the Recorder's goroutine. It is an enforce.Observer.
type queue struct {
	enforced chan struct{}

	mu    sync.Mutex // guards the fields below
	steps []*step
	text  int
}

func (q *queue) Committed(v enforce.Version) {
	v.Table = v.Table.WithoutAddresses()
	text := 0
	for _, doc := range v.Edited {
		if doc != nil {
			for _, value := range doc.Values {
				text += len(value.Text)
			}
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.steps) == 0 {
		q.steps, q.text = []*step{{Version: v, since: v.At, versions: 1, text: text}}, text
		return
	}
	// The first step does not count, because it may be the whole first list.
	last, full := q.steps[len(q.steps)-1], len(q.steps) >= maxQueuedVersions || q.text-q.steps[0].text > maxQueuedText
	q.text += text
	if last.Synced && !full {
		q.steps = append(q.steps, &step{Version: v, since: v.At, versions: 1, text: text})
		return
	}
	if last.Edited != nil {
		maps.Copy(last.Edited, v.Edited)
		v.Edited = last.Edited
	}
	last.Version, last.versions, last.text = v, last.versions+1, last.text+text
}

func (q *queue) Enforced() {
	select {
	case q.enforced <- struct{}{}:
	default:
	}
}

// take returns the oldest step, or nil. A table that admits nobody waits to be merged with the first that does.
func (q *queue) take() *step {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.steps) == 0 || !q.steps[0].Synced {
		return nil
	}
	first := q.steps[0]
	q.steps[0], q.steps, q.text = nil, q.steps[1:], q.text-first.text
	return first
}
