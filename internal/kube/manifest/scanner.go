package manifest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

const (
	// Editors save in steps: they truncate or rename, and then write. A file is read once it has not changed for this long.
	settleTime = 15 * time.Millisecond
	// A folder that never stops changing is accepted as it is after this many passes.
	maxPasses = 10
)

// A Scanner follows a folder. After an edit it reads only the files that changed.
type Scanner struct {
	dir      string
	reader   Reader
	readFile func(string) ([]byte, error)

	started    bool
	gone       bool                       // the folder does not exist
	files      map[string]scanned         // by path
	holders    map[string]map[string]bool // the paths of the files that hold each ConfigMap
	folders    map[string]fs.FileInfo     // by path
	byResolved map[string]string          // as in listing
	indirect   map[string]bool            // symlinks and unreadable paths, whose changes cause no event
	unswept    []string
}

type scanned struct {
	File
	info     fs.FileInfo
	link     bool
	lastGood []configmap.Document
	readErr  error // why it cannot be read; info is then nil
	// inUnreadableFolder marks a folder that cannot be read, and the files that were known in it.
	inUnreadableFolder bool
}

// NewScanner returns a Scanner that has seen nothing yet.
func NewScanner(dir, labelKey string) *Scanner {
	return &Scanner{
		dir: filepath.Clean(dir), reader: Reader{LabelKey: labelKey}, readFile: os.ReadFile,
		files: map[string]scanned{}, holders: map[string]map[string]bool{}, indirect: map[string]bool{},
	}
}

// ReadFolder returns the ConfigMaps that a gateway would have after starting on a folder.
func ReadFolder(ctx context.Context, dir, labelKey string) ([]configmap.Document, error) {
	change, err := NewScanner(dir, labelKey).Scan(ctx, func() []string { return nil }, func(string) {})
	return change.After, err
}

// Scan reads the paths that touched returns, until they have stopped changing. It calls touched before each pass, so that edits
// which are made together count as one. The first Scan reads the whole folder, and so does one that involves a subfolder. Such a
// Scan calls visit for each folder.
//
// Only the first Scan can fail, because it does not know the restrictions in a file that it cannot read. Later, such an error
// appears as the Fault of a ConfigMap.
func (s *Scanner) Scan(ctx context.Context, touched func() []string, visit func(folder string)) (Change, error) {
	scope := scope{whole: !s.started, paths: map[string]bool{}, changed: map[string]bool{}, files: map[string]scanned{}}
	for pass := 1; ; pass++ {
		found, unsettled, err := s.readScope(&scope, touched(), visit)
		gone := errors.Is(err, fs.ErrNotExist)
		if err != nil && !s.started {
			return Change{}, err
		}
		if pass == maxPasses {
			// A file that is empty or missing now is more likely being saved than deleted.
			for _, path := range unsettled {
				info := scope.files[path].info
				if known, ok := s.files[path]; ok && !gone && (info == nil || info.Size() == 0) {
					scope.files[path] = known
				}
			}
		}
		// A folder that has just disappeared gets every pass, because it may be between two renames.
		if len(unsettled) == 0 && (!gone || s.gone) || pass == maxPasses {
			if err := firstReadErr(scope.files); err != nil && !s.started {
				return Change{}, fmt.Errorf("%w (it may hold restrictions: fix it or remove it)", err)
			}
			if scope.whole {
				defer s.recordFolders(found)
			}
			s.started = true
			if len(scope.changed) == 0 && gone == s.gone {
				return Change{}, nil
			}
			return s.replace(scope.changed, scope.files, gone), nil
		}
		select {
		case <-time.After(settleTime):
		case <-ctx.Done():
			return Change{}, nil
		}
	}
}

// A scope is the set of paths that one Scan reads.
type scope struct {
	whole   bool
	paths   map[string]bool    // unless it is the whole folder
	changed map[string]bool    // in any pass
	files   map[string]scanned // what the last pass found at the changed paths
}

// readScope makes one pass, and returns the paths that differ from the previous pass. The error comes from listing the folder itself.
func (s *Scanner) readScope(scope *scope, touched []string, visit func(string)) (found listing, unsettled []string, err error) {
	for _, path := range touched {
		scope.paths[path] = true
	}
	before := map[string]scanned{}
	for path := range scope.paths {
		entry := lookUp(path)
		_, wasFolder := s.folders[path]
		scope.whole = scope.whole || wasFolder || entry.isFolder() || path == s.dir
		if entry.mayHoldManifests() {
			found.files = append(found.files, entry)
		}
		if known, ok := s.files[path]; ok {
			before[path] = known
			scope.whole = scope.whole || known.inUnreadableFolder
		}
	}
	if scope.whole {
		before = maps.Clone(s.files)
		if found, err = list(s.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			found.files = []dirEntry{{path: s.dir, err: err}}
		}
		for folder := range found.byResolved {
			visit(folder)
		}
	}
	for path := range scope.changed {
		delete(before, path)
		if file, ok := scope.files[path]; ok {
			before[path] = file
		}
	}

	scope.files, unsettled = s.read(found, before)
	for _, path := range unsettled {
		scope.changed[path] = true
	}
	// A file that cannot be read for lack of a file descriptor could revoke anything.
	if !scope.whole && slices.ContainsFunc(unsettled, func(path string) bool { return outOfDescriptors(scope.files[path].readErr) }) {
		scope.whole = true
	}
	return found, unsettled, err
}

func (s *Scanner) recordFolders(found listing) {
	for path := range s.folders {
		if _, isFileNow := s.files[path]; !isFileNow {
			delete(s.indirect, path)
		}
	}
	s.folders, s.byResolved, s.unswept = map[string]fs.FileInfo{}, found.byResolved, nil
	for _, folder := range found.folders {
		s.folders[folder.path] = folder.info
		if folder.link {
			s.indirect[folder.path] = true
		}
	}
}

func firstReadErr(files map[string]scanned) error {
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := files[path].readErr; err != nil {
			return err
		}
	}
	return nil
}

// read returns the files of a listing, and the paths that differ from before.
func (s *Scanner) read(found listing, before map[string]scanned) (files map[string]scanned, changed []string) {
	files = make(map[string]scanned, len(found.files))
	for _, entry := range found.files {
		if was := before[entry.path]; sameContent(was.info, entry.info) {
			files[entry.path] = was
			continue
		}
		var content []byte
		err := entry.err
		if err == nil {
			if content, err = s.readFile(entry.path); errors.Is(err, fs.ErrNotExist) {
				changed = append(changed, entry.path)
				continue
			}
		}
		if err != nil {
			for _, path := range s.markUnreadable(entry.path, err, files) {
				if fmt.Sprint(before[path].readErr) != err.Error() {
					changed = append(changed, path)
				}
			}
			continue
		}
		changed = append(changed, entry.path)
		now := scanned{File: s.reader.Parse(entry.path, content), info: entry.info, link: entry.link}
		now.lastGood = now.ConfigMaps
		if now.Err != nil {
			now.lastGood = s.files[entry.path].lastGood
		}
		files[entry.path] = now
	}
	for path := range before {
		if _, ok := files[path]; !ok {
			changed = append(changed, path)
		}
	}
	return files, changed
}

// markUnreadable records in files that a path cannot be read, as an invalid edit of
// every file known at or below it. It returns the paths that it recorded.
func (s *Scanner) markUnreadable(unreadable string, err error, files map[string]scanned) (paths []string) {
	_, isFolder := s.folders[unreadable]
	isFolder = isFolder || s.files[unreadable].inUnreadableFolder
	paths = []string{unreadable}
	if isFolder {
		for path := range s.files {
			if below, relErr := filepath.Rel(unreadable, path); relErr == nil && filepath.IsLocal(below) && path != unreadable {
				paths = append(paths, path)
			}
		}
	}
	for _, path := range paths {
		known := s.files[path]
		now := scanned{File: s.reader.unreadable(path, "", err), lastGood: known.lastGood, readErr: err, inUnreadableFolder: isFolder}
		if known.Err != nil { // keep what was salvaged
			now.ConfigMaps = slices.Clone(known.ConfigMaps)
			for i := range now.ConfigMaps {
				now.ConfigMaps[i].Fault = err.Error()
			}
		}
		files[path] = now
	}
	return paths
}

func sameContent(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode() &&
		changeTime(a) == changeTime(b)
}
