package feed

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// File notifications miss some changes, such as those behind a symlink or on NFS. So the next sweepSize files are checked every
// sweepPeriod, which limits the cost of an idle folder.
const (
	sweepPeriod = time.Second
	sweepSize   = 2000
)

// A Directory is a Source that reads a folder of manifests. The keys, grants and facts of one scan are committed atomically.
type Directory struct {
	path, labelKey string

	mu        sync.Mutex                      // guards the fields below, and is held while followers are notified
	docs      map[string][]configmap.Document // by name; nil before the first scan
	followers map[*Follower]labels.Selector
}

// NewDirectory returns a Directory that delivers nothing until Run is called.
func NewDirectory(path, labelKey string) *Directory {
	return &Directory{path: path, labelKey: labelKey, followers: map[*Follower]labels.Selector{}}
}

// Run reads the folder until ctx ends. It fails only if it cannot start.
func (d *Directory) Run(ctx context.Context) error {
	const eventBuffer = 4096
	watcher, err := fsnotify.NewBufferedWatcher(eventBuffer)
	if err != nil {
		return fmt.Errorf("watch %s: %w", d.path, err)
	}
	defer func() { _ = watcher.Close() }()
	root, err := filepath.Abs(d.path)
	if err != nil {
		return err
	}
	_ = watcher.Add(filepath.Dir(root)) // to notice when a symlink to the folder is replaced

	scanner := manifest.NewScanner(d.path, d.labelKey)
	var events, paths []string
	touched := func() []string {
		for len(watcher.Events) > 0 {
			events = append(events, (<-watcher.Events).Name)
		}
		found := append(paths, scanner.Notified(events...)...)
		events, paths = nil, nil
		return found
	}
	sweep := time.NewTicker(sweepPeriod)
	defer sweep.Stop()
	for {
		change, err := scanner.Scan(ctx, touched, func(folder string) { _ = watcher.Add(folder) })
		if err != nil { // only the first Scan can fail
			return fmt.Errorf("read the folder of ConfigMaps: %w", err)
		}
		if ctx.Err() == nil {
			d.publish(change)
		}
		select {
		case <-ctx.Done():
			return nil
		case event := <-watcher.Events:
			events = []string{event.Name}
		case <-watcher.Errors: // such as lost events
			paths = []string{filepath.Clean(d.path)}
		case <-sweep.C:
			paths = scanner.Sweep(sweepSize)
		}
	}
}

func (d *Directory) publish(change manifest.Change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	first := d.docs == nil
	if first {
		d.docs = map[string][]configmap.Document{}
	}
	for _, doc := range change.Before {
		delete(d.docs, doc.Name)
	}
	for _, doc := range change.After {
		d.docs[doc.Name] = append(d.docs[doc.Name], doc)
	}
	for f, selector := range d.followers {
		if first {
			d.list(f)
		} else if len(change.Before)+len(change.After) > 0 {
			(*handler)(f).edit(matching(change.Before, selector), matching(change.After, selector))
		}
	}
}

// list gives a follower all its ConfigMaps. The caller holds d.mu.
func (d *Directory) list(f *Follower) {
	if d.docs != nil {
		(*handler)(f).Listing()
		(*handler)(f).Replace(matching(slices.Concat(slices.Collect(maps.Values(d.docs))...), d.followers[f]), "")
	}
}

func matching(docs []configmap.Document, selector labels.Selector) (found []configmap.Document) {
	for _, doc := range docs {
		if selector.Matches(labels.Set(doc.Labels)) {
			found = append(found, doc)
		}
	}
	return found
}

// withCommitGroup calls apply with f and the other followers that decide access in the same State. No scan is delivered during
// the call, so all of them have received the same scans.
func (d *Directory) withCommitGroup(f *Follower, apply func(group []*Follower)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	group := []*Follower{f}
	for other := range d.followers {
		if other != f && other.conf.State == f.conf.State && other.conf.Kind.DecidesAccess() {
			group = append(group, other)
		}
	}
	apply(group)
}

func (d *Directory) follow(ctx context.Context, selector labels.Selector, f *Follower) {
	for ctx.Err() == nil {
		d.mu.Lock()
		d.followers[f] = selector
		d.list(f)
		d.mu.Unlock()
		select {
		case <-f.feed.Relist:
		case <-ctx.Done():
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.followers, f)
}
