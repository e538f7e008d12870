package feed

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/internal/manifest"
)

// Notifications miss some changes, such as one behind a link or on NFS.
const rescanPeriod = time.Second

// A Directory is the Source that a folder of manifests is. Every change reaches
// its followers as a whole list.
type Directory struct {
	path, labelKey string

	mu        sync.Mutex // guards the fields below, and is held while followers are told
	docs      []config.Document
	read      bool // ever
	followers map[*Follower]labels.Selector
}

// NewDirectory returns a Directory that has nothing to tell until it runs.
func NewDirectory(path, labelKey string) *Directory {
	return &Directory{path: path, labelKey: labelKey, followers: map[*Follower]labels.Selector{}}
}

// Run reads the folder until ctx ends. It fails only if it cannot start.
func (d *Directory) Run(ctx context.Context) error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", d.path, err)
	}
	defer func() { _ = watcher.Close() }()
	root, err := filepath.Abs(d.path)
	if err != nil {
		return err
	}
	_ = watcher.Add(filepath.Dir(root)) // to see a link to the folder swapped

	scanner := manifest.NewScanner(d.path, d.labelKey)
	rescan := time.NewTicker(rescanPeriod)
	defer rescan.Stop()
	for first := true; ; first = false {
		// Watch before reading, so that no change falls in between.
		changed, err := scanner.Scan(ctx, func(folder string) { _ = watcher.Add(folder) })
		if err != nil { // only the first Scan can fail
			return fmt.Errorf("read the folder of ConfigMaps: %w", err)
		} else if first || changed {
			d.publish(scanner.ConfigMaps())
		}
		if !awaitChange(ctx, watcher, rescan.C, root) {
			return nil
		}
	}
}

func awaitChange(ctx context.Context, watcher *fsnotify.Watcher, rescan <-chan time.Time, root string) bool {
	for {
		select {
		case <-ctx.Done():
			return false
		case event := <-watcher.Events:
			if filepath.Dir(event.Name) != filepath.Dir(root) || event.Name == root {
				return true
			}
		case <-watcher.Errors: // such as lost events: look anyway
			return true
		case <-rescan:
			return true
		}
	}
}

// publish puts keys, grants and facts in force as one change, and then the other kinds.
func (d *Directory) publish(docs []config.Document) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.docs, d.read = docs, true
	ofAccess := map[*live.State][]*Follower{}
	var others []*Follower
	for f := range d.followers {
		if f.conf.Kind.DecidesAccess() {
			ofAccess[f.conf.State] = append(ofAccess[f.conf.State], f)
		} else {
			others = append(others, f)
		}
	}
	for state, followers := range ofAccess {
		state.Together(func() {
			for _, f := range followers {
				d.tell(f)
				f.apply()
			}
		})
	}
	for _, f := range others {
		d.tell(f)
	}
}

func (d *Directory) tell(f *Follower) {
	h := (*handler)(f)
	h.Listing()
	if d.read {
		h.Replace(slices.DeleteFunc(slices.Clone(d.docs), func(doc config.Document) bool {
			return !d.followers[f].Matches(labels.Set(doc.Labels))
		}), "")
	}
}

func (d *Directory) follow(ctx context.Context, selector labels.Selector, f *Follower) {
	for ctx.Err() == nil {
		d.mu.Lock()
		d.followers[f] = selector
		d.tell(f)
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
