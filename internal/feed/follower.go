package feed

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/informer"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/reload"
)

// A Batch is the ConfigMaps that changed, by name. nil stands for one that is gone.
type Batch map[string]*config.Document

// Problems are by the name of the ConfigMap.
type Problems = map[string][]config.Problem

// ParseAll parses each ConfigMap of a batch. One that is gone gets the zero T.
func ParseAll[T any](batch Batch, parse func(config.Document) (T, []config.Problem)) (map[string]T, Problems) {
	parsed, problems := make(map[string]T, len(batch)), Problems{}
	for name, doc := range batch {
		var result T
		if doc != nil {
			result, problems[name] = parse(*doc)
		}
		parsed[name] = result
	}
	return parsed, problems
}

// Config configures a Follower.
type Config struct {
	Kind     config.Kind
	Selector string // by default, the kind under the default label
	Source   Source
	State    *live.State
	Log      logr.Logger

	// Enforce puts a batch in force. It is called serially, first with the whole
	// first list (even an empty one), and then only with real changes.
	Enforce func(Batch) Problems
}

// A Follower turns a source's events into batches. It applies a change at once,
// and all that arrive meanwhile in the next batch.
type Follower struct {
	conf Config
	feed *live.Feed
	loop *reload.Loop

	applying sync.Mutex      // held from taking a batch until it is in force
	invalid  map[string]bool // guarded by applying

	mu       sync.Mutex // guards the fields below
	known    map[string]stamp
	pending  Batch
	progress live.Progress
	since    time.Time // when the oldest pending change arrived
	listed   bool      // ever
	started  bool      // Enforce has had the first list

	// Only the source uses these, from one goroutine at a time.
	epoch   uint64
	trouble informer.Trouble
}

// A stamp is all that is kept of a ConfigMap: enough to tell that it changed.
type stamp struct {
	digest [sha256.Size]byte
	byHand bool // it came from Add, so a list that lacks it does not remove it
}

// New returns a Follower, and makes the State wait for it.
func New(conf Config) *Follower {
	if conf.Selector == "" {
		conf.Selector = conf.Kind.Selector(config.DefaultLabelKey)
	}
	conf.Log = conf.Log.WithValues("kind", conf.Kind)
	// A series must exist for its first rise to show.
	metrics.EnforceSeconds.WithLabelValues(string(conf.Kind))
	for _, reason := range []string{"failed", "silent"} {
		metrics.WatchBreaks.WithLabelValues(string(conf.Kind), reason)
	}
	return &Follower{
		conf: conf, feed: conf.State.Feed(conf.Kind), loop: reload.NewLoop(),
		known: map[string]stamp{}, pending: Batch{}, invalid: map[string]bool{},
		trouble: informer.Trouble{Log: conf.Log},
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
	wg.Go(func() { f.loop.Run(ctx, f.apply) })
	f.conf.Source.follow(ctx, selector, f)
	wg.Wait()
	return nil
}

// Add puts a ConfigMap in force as if the source had it, until Del or until the
// source speaks of the same name.
func (f *Follower) Add(doc config.Document) {
	f.mu.Lock()
	f.put(doc, true)
	f.mu.Unlock()
	f.apply()
	f.conf.State.Settle()
}

// Del takes a ConfigMap out of force, until the source speaks of it again.
func (f *Follower) Del(name string) {
	f.mu.Lock()
	f.remove(name)
	f.mu.Unlock()
	f.apply()
	f.conf.State.Settle()
}

func (f *Follower) put(doc config.Document, byHand bool) {
	if doc.Empty() {
		f.remove(doc.Name)
		return
	}
	doc.Limits = f.conf.State.Limits
	now := stamp{digest(doc, f.conf.Kind == config.Unknown), byHand}
	if was, ok := f.known[doc.Name]; !ok || was.digest != now.digest {
		f.enqueue(doc.Name, &doc)
	}
	f.known[doc.Name] = now
}

func (f *Follower) remove(name string) {
	if _, ok := f.known[name]; ok {
		delete(f.known, name)
		f.enqueue(name, nil)
	}
}

func (f *Follower) enqueue(name string, doc *config.Document) {
	if len(f.pending) == 0 {
		f.since = time.Now()
	}
	f.pending[name] = doc
}

func digest(doc config.Document, withLabels bool) [sha256.Size]byte {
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

func (f *Follower) apply() {
	f.applying.Lock()
	defer f.applying.Unlock()
	f.mu.Lock()
	if !f.listed {
		f.mu.Unlock()
		return
	}
	batch, progress, since, first := f.pending, f.progress, f.since, !f.started
	f.pending, f.progress, f.started = Batch{}, live.Progress{}, true
	f.mu.Unlock()

	f.feed.Apply(progress, func() Problems {
		if len(batch) == 0 && !first {
			return nil
		}
		problems := f.enforce(batch)
		if !first {
			metrics.EnforceSeconds.WithLabelValues(string(f.conf.Kind)).Observe(time.Since(since).Seconds())
		}
		return problems
	})
}

func (f *Follower) enforce(batch Batch) Problems {
	problems := make(Problems, len(batch))
	for name, doc := range batch {
		if problems[name] = nil; doc != nil && doc.IsFacts() && f.conf.Kind != config.Facts {
			batch[name], problems[name] = nil, []config.Problem{config.ReservedName(name)}
		}
	}
	for name, found := range f.conf.Enforce(batch) {
		problems[name] = append(problems[name], found...)
	}
	for name, found := range problems {
		f.logProblems(name, found, batch[name] != nil)
	}
	return problems
}

func (f *Follower) logProblems(name string, problems []config.Problem, exists bool) {
	const mostLines = 20
	for i, problem := range problems {
		switch {
		case i == mostLines:
			f.conf.Log.Info("further problems are not logged; postern check lists them all", "configMap", name, "more", len(problems)-i)
		case i > mostLines:
		case problem.Warning:
			f.conf.Log.Info(problem.String())
		default:
			f.conf.Log.Error(nil, problem.String())
		}
	}
	if config.Invalid(problems) {
		f.invalid[name] = true
		return
	}
	if f.invalid[name] && exists {
		f.conf.Log.Info("the ConfigMap is valid again", "configMap", name)
	}
	delete(f.invalid, name)
}

// handler is the side of a Follower that faces its source.
type handler Follower

func (h *handler) Listing() { h.epoch = h.feed.Listing() }

func (h *handler) Replace(docs []config.Document, version string) {
	h.trouble.Recovered()
	h.record(version, func(f *Follower) {
		listed := make(map[string]bool, len(docs))
		for _, doc := range docs {
			listed[doc.Name] = true
			f.put(doc, false)
		}
		for name, stamp := range f.known {
			if !listed[name] && !stamp.byHand {
				f.remove(name)
			}
		}
		f.listed, f.progress.Listed, f.progress.Epoch = true, true, f.epoch
	})
}

func (h *handler) Update(doc config.Document, version string) {
	h.record(version, func(f *Follower) { f.put(doc, false) })
}

func (h *handler) Delete(doc config.Document, version string) {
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
	h.feed.Broken(err, errors.Is(err, informer.ErrSilent))
	if h.trouble.Broken(err) && h.listed {
		reason := "failed"
		if errors.Is(err, informer.ErrSilent) {
			reason = "silent"
		}
		metrics.WatchBreaks.WithLabelValues(string(h.conf.Kind), reason).Inc()
	}
}
