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

// Problems maps the name of a ConfigMap to its problems.
type Problems = map[string][]configmap.Problem

// Config configures a Follower.
type Config struct {
	Kind     configmap.Kind
	Selector string // by default, the kind under the default label
	Source   Source
	State    *enforce.State
	Log      logr.Logger
	// Parser gets its SocketDir, Limits and Services from the State.
	Parser catalog.Parser
	// Enforce, if set, applies the parts of a batch that do not go into the State's table, and returns any further problems. Calls
	// do not overlap. The first call gets the whole first list, even if it is empty; later calls get only changes.
	Enforce func(Batch) Problems
}

// A Follower turns a source's events into batches. It applies a change at once. Changes that arrive in the meantime form the next
// batch.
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
	listed   bool // a list has arrived
	started  bool // the first list has been applied

	// Only the source uses these, from one goroutine at a time.
	epoch  uint64
	outage listwatch.OutageLog
}

// A stamp is all that is kept of a ConfigMap. It is enough to detect a change.
type stamp struct {
	digest  [sha256.Size]byte
	fromAdd bool // a list that lacks the ConfigMap does not remove it
}

// New returns a Follower, and makes the State wait for it.
func New(conf Config) *Follower {
	if conf.Selector == "" {
		conf.Selector = conf.Kind.Selector(configmap.DefaultLabelKey)
	}
	conf.Log = conf.Log.WithValues("kind", conf.Kind)
	conf.Parser.SocketDir, conf.Parser.Limits = conf.State.SocketDir, conf.State.Limits
	// Create the series now, or Prometheus would miss their first increase.
	metrics.EnforceSeconds.WithLabelValues(string(conf.Kind))
	for _, reason := range []string{"failed", "silent"} {
		metrics.WatchBreaks.WithLabelValues(string(conf.Kind), reason)
	}
	return &Follower{
		conf: conf, feed: conf.State.Feed(conf.Kind), loop: reload.NewLoop(),
		known: map[string]stamp{}, backlog: newBacklog(), invalid: map[string]bool{},
		outage: listwatch.OutageLog{Log: conf.Log},
	}
}

// Run follows the source until ctx ends. It fails only if the Config is invalid.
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

// Add puts a ConfigMap in force as if it came from the source, until Del is called or the source delivers one of that name.
func (f *Follower) Add(doc configmap.Document) {
	if doc.Empty() {
		f.Del(doc.Name)
		return
	}
	item := f.parse(doc)
	f.mu.Lock()
	if f.remember(doc, true) {
		f.backlog.addParsed(&item)
	}
	f.mu.Unlock()
	f.apply(true)()
}

func (f *Follower) parse(doc configmap.Document) catalog.Item {
	parser := f.conf.Parser
	parser.Services = f.conf.State.Table().Scope() // read now, because the controllers may be made in any order
	item := parser.Parse(f.conf.Kind, doc)
	if !item.Gone {
		item.Document = &doc
	}
	return item
}

// Del removes a ConfigMap until the source delivers it again.
func (f *Follower) Del(name string) {
	f.mu.Lock()
	f.remove(name)
	f.mu.Unlock()
	f.apply(true)()
}

func (f *Follower) put(doc configmap.Document) {
	if doc.Empty() {
		f.removeAs(doc)
	} else if f.remember(doc, false) {
		f.backlog.addUnparsed(doc)
	}
}

// remember stores a ConfigMap's stamp, and reports whether the ConfigMap has changed.
func (f *Follower) remember(doc configmap.Document, fromAdd bool) (changed bool) {
	was, known := f.known[doc.Name]
	f.known[doc.Name] = stamp{digest(doc, f.conf.Kind == configmap.Unknown), fromAdd}
	return !known || was.digest != f.known[doc.Name].digest
}

func (f *Follower) remove(name string) { f.removeAs(configmap.Document{Name: name}) }

// removeAs removes a ConfigMap that has become an empty one, which may say who emptied it.
func (f *Follower) removeAs(empty configmap.Document) {
	if _, ok := f.known[empty.Name]; ok {
		delete(f.known, empty.Name)
		f.backlog.addParsed(&catalog.Item{Name: empty.Name, Kind: f.conf.Kind, Gone: true, Document: &empty})
	}
}

func digest(doc configmap.Document, withLabels bool) [sha256.Size]byte {
	h := sha256.New()
	_, _ = fmt.Fprintf(h, "%q %q", doc.Fault, doc.Link())
	for _, v := range doc.Values {
		_, _ = fmt.Fprintf(h, "%q %t %d %s", v.Key, v.Binary, len(v.Text), v.Text)
	}
	if withLabels {
		_, _ = fmt.Fprint(h, doc.Labels)
	}
	return [sha256.Size]byte(h.Sum(nil))
}

// handler has the methods of a Follower that its source calls.
type handler Follower

func (h *handler) Listing() { h.epoch = h.feed.Listing() }

func (h *handler) Replace(docs []configmap.Document, version string) {
	h.outage.Recovered()
	h.record(version, func(f *Follower) {
		listed := make(map[string]bool, len(docs))
		for _, doc := range docs {
			listed[doc.Name] = true
			f.put(doc)
		}
		for name, stamp := range f.known {
			if !listed[name] && !stamp.fromAdd {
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
	silent := errors.Is(err, listwatch.ErrSilent)
	h.feed.Broken(err, silent)
	if h.outage.Broken(err) && h.listed {
		reason := "failed"
		if silent {
			reason = "silent"
		}
		metrics.WatchBreaks.WithLabelValues(string(h.conf.Kind), reason).Inc()
	}
}
