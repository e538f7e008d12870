package feed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

// A Batch is the ConfigMaps that changed, parsed, by name.
type Batch map[string]*catalog.Item

// Problems are by the name of the ConfigMap.
type Problems = map[string][]configmap.Problem

// Config configures a Follower.
type Config struct {
	Kind     configmap.Kind
	Selector string // by default, the kind under the default label
	Source   Source
	State    *enforce.State
	Log      logr.Logger
	// Parser gets its SocketDir and Limits from the State.
	Parser catalog.Parser
	// Enforce, if set, acts on a batch beyond what goes into the State's table, and returns any
	// further problems. It is called serially, first with the whole first list (even an empty
	// one), and then only with real changes.
	Enforce func(Batch) Problems
}

// A Follower turns a source's events into batches. It applies a change at once,
// and all that arrive meanwhile in the next batch.
type Follower struct {
	conf Config
	feed *enforce.Feed
	loop *reload.Loop

	applying sync.Mutex      // held from taking a batch until it is committed
	invalid  map[string]bool // guarded by applying

	mu       sync.Mutex // guards the fields below
	known    map[string]stamp
	backlog  backlog
	progress enforce.Progress
	listed   bool // ever
	started  bool // the first list has been applied

	// Only the source uses these, from one goroutine at a time.
	epoch   uint64
	trouble listwatch.Trouble
}

// A stamp is all that is kept of a ConfigMap: enough to tell that it changed.
type stamp struct {
	digest [sha256.Size]byte
	byHand bool // it came from Add, so a list that lacks it does not remove it
}

// New returns a Follower, and makes the State wait for it.
func New(conf Config) *Follower {
	if conf.Selector == "" {
		conf.Selector = conf.Kind.Selector(configmap.DefaultLabelKey)
	}
	conf.Log = conf.Log.WithValues("kind", conf.Kind)
	conf.Parser.SocketDir, conf.Parser.Limits = conf.State.SocketDir, conf.State.Limits
	// A series must exist for its first rise to show.
	metrics.EnforceSeconds.WithLabelValues(string(conf.Kind))
	for _, reason := range []string{"failed", "silent"} {
		metrics.WatchBreaks.WithLabelValues(string(conf.Kind), reason)
	}
	return &Follower{
		conf: conf, feed: conf.State.Feed(conf.Kind), loop: reload.NewLoop(),
		known: map[string]stamp{}, backlog: newBacklog(), invalid: map[string]bool{},
		trouble: listwatch.Trouble{Log: conf.Log},
	}
}

// Run follows the source until ctx ends. It fails only on a wrong Config.
func (f *Follower) Run(ctx context.Context) error {
	selector, err := labels.Parse(f.conf.Selector)
	if err != nil {
		return fmt.Errorf("%s: label selector: %w", f.conf.Kind, err)
	}
	if f.conf.Source == nil {
		return fmt.Errorf("%s: set either a Clientset and a Namespace, or a Directory", f.conf.Kind)
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, lane := range f.backlog.lanes {
		defer lane.ShutDown()
		wg.Go(func() { f.parseFrom(ctx, lane) })
	}
	wg.Go(func() { f.loop.Run(ctx, func() { wg.Go(f.apply(false)) }) })
	f.conf.Source.follow(ctx, selector, f)
	return nil
}

// Add puts a ConfigMap in force as if the source had it, until Del or until the
// source speaks of the same name.
func (f *Follower) Add(doc configmap.Document) {
	if doc.Empty() {
		f.Del(doc.Name)
		return
	}
	item := f.conf.Parser.Parse(f.conf.Kind, doc)
	f.mu.Lock()
	if f.remember(doc, true) {
		f.backlog.addParsed(&item)
	}
	f.mu.Unlock()
	f.apply(true)()
}

// Del takes a ConfigMap out of force, until the source speaks of it again.
func (f *Follower) Del(name string) {
	f.mu.Lock()
	f.remove(name)
	f.mu.Unlock()
	f.apply(true)()
}

func (f *Follower) put(doc configmap.Document) {
	if doc.Empty() {
		f.remove(doc.Name)
	} else if f.remember(doc, false) {
		f.backlog.addUnparsed(doc)
	}
}

// remember stamps a ConfigMap, and reports whether it has changed.
func (f *Follower) remember(doc configmap.Document, byHand bool) (changed bool) {
	was, known := f.known[doc.Name]
	f.known[doc.Name] = stamp{digest(doc, f.conf.Kind == configmap.Unknown), byHand}
	return !known || was.digest != f.known[doc.Name].digest
}

func (f *Follower) remove(name string) {
	if _, ok := f.known[name]; ok {
		delete(f.known, name)
		f.backlog.addParsed(&catalog.Item{Name: name, Kind: f.conf.Kind, Gone: true})
	}
}

func digest(doc configmap.Document, withLabels bool) [sha256.Size]byte {
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "%q", doc.Fault)
	for _, v := range doc.Values {
		_, _ = fmt.Fprintf(h, "%q %t %d %s", v.Key, v.Binary, len(v.Text), v.Text)
	}
	if withLabels {
		_, _ = fmt.Fprint(h, doc.Labels)
	}
	return [sha256.Size]byte(h.Sum(nil))
}

// handler is the side of a Follower that faces its source.
type handler Follower

func (h *handler) Listing() { h.epoch = h.feed.Listing() }

func (h *handler) Replace(docs []configmap.Document, version string) {
	h.trouble.Recovered()
	h.record(version, func(f *Follower) {
		listed := make(map[string]bool, len(docs))
		for _, doc := range docs {
			listed[doc.Name] = true
			f.put(doc)
		}
		for name, stamp := range f.known {
			if !listed[name] && !stamp.byHand {
				f.remove(name)
			}
		}
		f.listed, f.progress.Listed, f.progress.Epoch = true, true, f.epoch
	})
}

// edit replaces some ConfigMaps with others, in one step.
func (h *handler) edit(before, after []configmap.Document) {
	h.record("", func(f *Follower) {
		stays := make(map[string]bool, len(after))
		for _, doc := range after {
			stays[doc.Name] = true
			f.put(doc)
		}
		for _, doc := range before {
			if !stays[doc.Name] {
				f.remove(doc.Name)
			}
		}
	})
}

func (h *handler) Update(doc configmap.Document, version string) {
	h.record(version, func(f *Follower) { f.put(doc) })
}

func (h *handler) Delete(doc configmap.Document, version string) {
	h.record(version, func(f *Follower) { f.remove(doc.Name) })
}

func (h *handler) Progress(version string) { h.record(version, func(*Follower) {}) }

func (h *handler) record(version string, edit func(*Follower)) {
	h.feed.Contact()
	h.mu.Lock()
	edit((*Follower)(h))
	h.progress.Version = version
	h.mu.Unlock()
	h.loop.Kick()
}

func (h *handler) Broken(err error) {
	h.feed.Broken(err, errors.Is(err, listwatch.ErrSilent))
	if h.trouble.Broken(err) && h.listed {
		reason := "failed"
		if errors.Is(err, listwatch.ErrSilent) {
			reason = "silent"
		}
		metrics.WatchBreaks.WithLabelValues(string(h.conf.Kind), reason).Inc()
	}
}
