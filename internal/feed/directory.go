package feed

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/informer"
	"github.com/postern-dev/postern/internal/manifest"
)

// Notifications miss some changes, such as one behind a link or on NFS.
const rescanPeriod = time.Second

// A Directory is the Source that a folder of manifests is. Every change reaches
// its followers as a whole list.
type Directory struct {
	path, labelKey string

	mu      sync.Mutex
	current *snapshot
}

// A snapshot never changes once it is current.
type snapshot struct {
	docs     []config.Document
	err      error
	read     bool          // false only for the first, which stands for "not yet"
	replaced chan struct{} // closed when it is current no more
}

// NewDirectory returns a Directory that has nothing to tell until it runs.
func NewDirectory(path, labelKey string) *Directory {
	return &Directory{path: path, labelKey: labelKey, current: &snapshot{replaced: make(chan struct{})}}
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
	for {
		// Watch before reading, so that no change falls in between.
		changed, err := scanner.Scan(ctx, func(folder string) { _ = watcher.Add(folder) })
		if last := d.latest(); err != nil && !last.read {
			return fmt.Errorf("read the folder of ConfigMaps: %w", err)
		} else if changed || err != nil || last.err != nil || !last.read {
			d.publish(scanner.ConfigMaps(), err)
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

func (d *Directory) latest() *snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.current
}

func (d *Directory) publish(docs []config.Document, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.current.replaced)
	d.current = &snapshot{docs: docs, err: err, read: true, replaced: make(chan struct{})}
}

// Follow implements Source.
func (d *Directory) Follow(ctx context.Context, selector labels.Selector, relist <-chan struct{}, h informer.Handler[config.Document]) {
	for ctx.Err() == nil {
		h.Listing()
		now := d.latest()
		if now.err != nil {
			h.Broken(now.err)
		} else if now.read {
			var matching []config.Document
			for _, doc := range now.docs {
				if selector.Matches(labels.Set(doc.Labels)) {
					matching = append(matching, doc)
				}
			}
			h.Replace(matching, "")
		}
		select {
		case <-now.replaced:
		case <-relist:
		case <-ctx.Done():
		}
	}
}
