package records

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/retry"
)

// rescanPeriod is how soon the gateway notices that somebody else has deleted a record's file.
const rescanPeriod = time.Second

// A folder keeps each record in a file, for a gateway without a cluster. Only one process may write to it.
type folder struct {
	path    string
	writing sync.Mutex
	written chan struct{}
}

func newFolder(path string) *folder { return &folder{path: path, written: make(chan struct{}, 1)} }

func (f *folder) file(name string) string { return filepath.Join(f.path, name+".json") }

func (f *folder) get(_ context.Context, name string) (stored, error) {
	content, err := os.ReadFile(f.file(name))
	if errors.Is(err, fs.ErrNotExist) {
		return stored{}, errMissing
	}
	var s stored
	if json.Unmarshal(content, &s) != nil {
		s = stored{} // it counts as a record without a seal
	}
	s.Name, s.version = name, fmt.Sprintf("%x", sha256.Sum256(content))
	return s, err
}

func (f *folder) create(ctx context.Context, name string) (stored, error) {
	f.writing.Lock()
	defer f.writing.Unlock()
	if _, err := f.get(ctx, name); !errors.Is(err, errMissing) {
		return stored{}, cmp.Or(err, errConflict)
	}
	return f.write(ctx, stored{Sealed: record.Sealed{Name: name, UID: rand.Text()}, Created: time.Now()})
}

func (f *folder) update(ctx context.Context, s stored) (stored, error) {
	f.writing.Lock()
	defer f.writing.Unlock()
	if current, err := f.get(ctx, s.Name); err != nil && !errors.Is(err, errMissing) {
		return stored{}, err
	} else if current.version != s.version {
		return stored{}, errConflict
	}
	return f.write(ctx, s)
}

// write replaces a file atomically.
func (f *folder) write(ctx context.Context, s stored) (stored, error) {
	defer f.notify()
	content, _ := json.Marshal(s) // it holds only strings and a time
	draft := filepath.Join(f.path, ".draft")
	err := os.MkdirAll(f.path, 0o700)
	if err == nil {
		err = os.WriteFile(draft, content, 0o600)
	}
	if err == nil {
		err = os.Rename(draft, f.file(s.Name))
	}
	if err != nil {
		return stored{}, fmt.Errorf("%w (see --state-dir)", err)
	}
	return f.get(ctx, s.Name)
}

func (f *folder) remove(ctx context.Context, name, uid, version string) error {
	f.writing.Lock()
	defer f.writing.Unlock()
	defer f.notify()
	current, err := f.get(ctx, name)
	if err != nil {
		return err
	}
	if current.UID != uid || version != "" && current.version != version {
		return errConflict
	}
	return os.Remove(f.file(name))
}

func (f *folder) notify() {
	select {
	case f.written <- struct{}{}:
	default:
	}
}

func (f *folder) follow(ctx context.Context, convert func(stored) object, into *input) {
	var last []stored
	for mustList := true; ctx.Err() == nil; {
		into.Listing()
		all, err := f.list(ctx)
		if err != nil {
			into.Broken(err)
			mustList = retry.Sleep(ctx, rescanPeriod)
			continue
		}
		if mustList || !slices.EqualFunc(all, last, func(a, b stored) bool { return a.Name == b.Name && a.version == b.version }) {
			objects := make([]object, len(all))
			for i, s := range all {
				objects[i] = convert(s)
			}
			into.Replace(objects, "")
		}
		into.Progress("")
		last, mustList = all, false
		select {
		case <-into.Relist():
			mustList = true
		case <-f.written:
		case <-time.After(rescanPeriod):
		case <-ctx.Done():
		}
	}
}

func (f *folder) list(ctx context.Context) (all []stored, err error) {
	entries, err := os.ReadDir(f.path)
	// The folder is made at the first sign-in. If that cannot work, the sign-in gets the error, and nothing else is held up.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	for _, entry := range entries {
		name, isJSON := strings.CutSuffix(entry.Name(), ".json")
		if !isJSON || !record.IsName(name) || entry.IsDir() { // the leader deletes invalid records, and must not delete other files
			continue
		}
		s, err := f.get(ctx, name)
		if err == nil {
			all = append(all, s)
		} else if !errors.Is(err, errMissing) {
			return nil, err
		}
	}
	return all, err
}
