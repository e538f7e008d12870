package feed

import (
	"context"
	"slices"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// laneSizes are the size limits, in bytes, that sort ConfigMaps into lanes. Each lane has its own parser, so that a small
// ConfigMap never waits for a much larger one to be parsed.
var laneSizes = []int{4 << 10, 64 << 10}

// A backlog holds the changes that have arrived and are not yet applied. The
// Follower's mu guards it.
type backlog struct {
	lanes    []workqueue.TypedInterface[*edit]
	unparsed map[string][]*edit // by ConfigMap, oldest first
	parsed   Batch
	since    time.Time // when the oldest change in parsed arrived
}

type edit struct {
	doc     configmap.Document
	arrived time.Time
}

func newBacklog() backlog {
	b := backlog{unparsed: map[string][]*edit{}, parsed: Batch{}}
	for range len(laneSizes) + 1 {
		b.lanes = append(b.lanes, workqueue.NewTyped[*edit]())
	}
	return b
}

func (b *backlog) addUnparsed(doc configmap.Document) {
	size := 0
	for _, value := range doc.Values {
		size += len(value.Text)
	}
	e := &edit{doc: doc, arrived: time.Now()}
	b.unparsed[doc.Name] = append(b.unparsed[doc.Name], e)
	lane, _ := slices.BinarySearch(laneSizes, size)
	b.lanes[lane].Add(e)
}

// addParsed adds a change that needs no parsing. It replaces all earlier changes of its ConfigMap.
func (b *backlog) addParsed(item *catalog.Item) {
	delete(b.unparsed, item.Name)
	b.accept(item, time.Now())
}

// isLatest reports whether an edit is the newest of its ConfigMap. Older ones need not be parsed.
func (b *backlog) isLatest(e *edit) bool {
	edits := b.unparsed[e.doc.Name]
	return len(edits) > 0 && edits[len(edits)-1] == e
}

// complete stores the parsed result of an edit, unless a later edit of its ConfigMap was parsed first.
func (b *backlog) complete(e *edit, item *catalog.Item) {
	i := slices.Index(b.unparsed[item.Name], e)
	if i < 0 {
		return
	}
	b.unparsed[item.Name] = slices.Delete(b.unparsed[item.Name], 0, i+1)
	if len(b.unparsed[item.Name]) == 0 {
		delete(b.unparsed, item.Name)
	}
	b.accept(item, e.arrived)
}

func (b *backlog) accept(item *catalog.Item, arrived time.Time) {
	if len(b.parsed) == 0 || arrived.Before(b.since) {
		b.since = arrived
	}
	b.parsed[item.Name] = item
}

// parseFrom parses the edits of one lane until it is shut down.
func (f *Follower) parseFrom(ctx context.Context, lane workqueue.TypedInterface[*edit]) {
	for ctx.Err() == nil {
		e, shutDown := lane.Get()
		if shutDown {
			return
		}
		f.mu.Lock()
		wanted := f.backlog.isLatest(e)
		f.mu.Unlock()
		if wanted {
			item := f.parse(e.doc)
			f.mu.Lock()
			f.backlog.complete(e, &item)
			f.mu.Unlock()
			f.loop.Kick()
		}
		lane.Done(e)
	}
}
