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
	// Editors save in steps: truncate or move away, then write. A file counts
	// only once it has not changed for this long.
	settleTime = 15 * time.Millisecond
	// A folder that never stops changing is taken as it is after so many looks.
	mostLooks = 10
)

// A Scanner follows a folder. An edit costs it only the files that changed.
type Scanner struct {
	dir, labelKey string
	readFile      func(string) ([]byte, error)

	started    bool
	gone       bool                       // the folder does not exist
	files      map[string]scanned         // by path
	holders    map[string]map[string]bool // the paths of the files that hold each ConfigMap
	folders    map[string]fs.FileInfo     // by path
	byResolved map[string]string          // as in Listing
	indirect   map[string]bool            // links, and what could not be read: no event tells of their changes
	unswept    []string
}

type scanned struct {
	File
	info     fs.FileInfo
	link     bool
	lastGood []configmap.Document
	readErr  error // why its content is out of reach; info is then nil
	// standsForFolder marks a folder that cannot be read, and the files that were known in it.
	standsForFolder bool
}

// NewScanner returns a Scanner that has seen nothing yet.
func NewScanner(dir, labelKey string) *Scanner {
	return &Scanner{
		dir: filepath.Clean(dir), labelKey: labelKey, readFile: os.ReadFile,
		files: map[string]scanned{}, holders: map[string]map[string]bool{}, indirect: map[string]bool{},
	}
}

// ReadFolder returns the ConfigMaps in a folder, as a gateway that starts on it would have them.
func ReadFolder(ctx context.Context, dir, labelKey string) ([]configmap.Document, error) {
	change, err := NewScanner(dir, labelKey).Scan(ctx, func() []string { return nil }, func(string) {})
	return change.After, err
}

// Scan reads the paths that touched returns, until they have stopped changing. It asks again
// before each look, so that edits which are made together count as one. The first Scan reads
// the whole folder, and so does one that involves a subfolder. Those tell visit of each folder.
//
// Only the first can fail: it knows nothing of the restrictions in what it cannot read.
// Later, such an error shows as a Fault among the ConfigMaps.
func (s *Scanner) Scan(ctx context.Context, touched func() []string, visit func(folder string)) (Change, error) {
	scope := scope{whole: !s.started, paths: map[string]bool{}, changed: map[string]bool{}, files: map[string]scanned{}}
	for look := 1; ; look++ {
		listing, unsettled, err := s.look(&scope, touched(), visit)
		gone := errors.Is(err, fs.ErrNotExist)
		if err != nil && !s.started {
			return Change{}, err
		}
		if look == mostLooks {
			// A file caught empty or missing is more likely in mid-save than gone.
			for _, path := range unsettled {
				if known, ok := s.files[path]; ok && scope.files[path].size() == 0 && !gone {
					scope.files[path] = known
				}
			}
		}
		// A folder that has just vanished gets every look: it may be between two renames.
		if len(unsettled) == 0 && (!gone || s.gone) || look == mostLooks {
			if err := firstReadErr(scope.files); err != nil && !s.started {
				return Change{}, fmt.Errorf("%w (it may hold restrictions: mend it or remove it)", err)
			}
			if scope.whole {
				defer s.noteFolders(listing)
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

// A scope is what one Scan is about.
type scope struct {
	whole   bool
	paths   map[string]bool    // unless it is the whole folder
	changed map[string]bool    // in any look
	files   map[string]scanned // what the last look found at those
}

// look reads the scope once, and returns the paths that differ from the look before.
// The error is that of listing the folder itself.
func (s *Scanner) look(scope *scope, touched []string, visit func(string)) (listing Listing, unsettled []string, err error) {
	for _, path := range touched {
		scope.paths[path] = true
	}
	before := map[string]scanned{}
	for path := range scope.paths {
		entry := look(path)
		_, wasFolder := s.folders[path]
		scope.whole = scope.whole || wasFolder || entry.isFolder() || path == s.dir
		if entry.mayHoldManifests() {
			listing.Files = append(listing.Files, entry)
		}
		if known, ok := s.files[path]; ok {
			before[path] = known
			scope.whole = scope.whole || known.standsForFolder
		}
	}
	if scope.whole {
		before = maps.Clone(s.files)
		if listing, err = List(s.dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			listing.Files = []Entry{{Path: s.dir, Err: err}}
		}
		for folder := range listing.byResolved {
			visit(folder)
		}
	}
	for path := range scope.changed {
		delete(before, path)
		if file, ok := scope.files[path]; ok {
			before[path] = file
		}
	}

	scope.files, unsettled = s.read(listing, before)
	for _, path := range unsettled {
		scope.changed[path] = true
	}
	// What cannot be read for want of a descriptor may be a revocation of anything.
	if !scope.whole && slices.ContainsFunc(unsettled, func(path string) bool { return lacksDescriptor(scope.files[path].readErr) }) {
		scope.whole = true
	}
	return listing, unsettled, err
}

func (s *Scanner) noteFolders(listing Listing) {
	for path := range s.folders {
		if _, isFileNow := s.files[path]; !isFileNow {
			delete(s.indirect, path)
		}
	}
	s.folders, s.byResolved, s.unswept = map[string]fs.FileInfo{}, listing.byResolved, nil
	for _, folder := range listing.folders {
		s.folders[folder.Path] = folder.Info
		if folder.link {
			s.indirect[folder.Path] = true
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

// size is 0 for a file that is missing.
func (f scanned) size() int64 {
	if f.info == nil {
		return 0
	}
	return f.info.Size()
}

// read returns the files of a listing, and the paths that differ from before.
func (s *Scanner) read(listing Listing, before map[string]scanned) (files map[string]scanned, changed []string) {
	files = make(map[string]scanned, len(listing.Files))
	for _, entry := range listing.Files {
		if was := before[entry.Path]; sameContent(was.info, entry.Info) {
			files[entry.Path] = was
			continue
		}
		var content []byte
		err := entry.Err
		if err == nil {
			if content, err = s.readFile(entry.Path); errors.Is(err, fs.ErrNotExist) {
				changed = append(changed, entry.Path)
				continue
			}
		}
		if err != nil {
			for _, path := range s.loseSightOf(entry.Path, err, files) {
				if fmt.Sprint(before[path].readErr) != err.Error() {
					changed = append(changed, path)
				}
			}
			continue
		}
		changed = append(changed, entry.Path)
		now := scanned{File: Parse(entry.Path, content, s.labelKey), info: entry.Info, link: entry.link}
		if now.lastGood = now.ConfigMaps; now.Err != nil {
			now.lastGood = s.files[entry.Path].lastGood
		}
		files[entry.Path] = now
	}
	for path := range before {
		if _, ok := files[path]; !ok {
			changed = append(changed, path)
		}
	}
	return files, changed
}

// loseSightOf records in files that a path cannot be read, as an invalid edit of
// every file known at or below it. It returns the paths that it recorded.
func (s *Scanner) loseSightOf(lost string, err error, files map[string]scanned) (paths []string) {
	_, isFolder := s.folders[lost]
	isFolder = isFolder || s.files[lost].standsForFolder
	paths = []string{lost}
	if isFolder {
		for path := range s.files {
			if below, relErr := filepath.Rel(lost, path); relErr == nil && filepath.IsLocal(below) && path != lost {
				paths = append(paths, path)
			}
		}
	}
	for _, path := range paths {
		known := s.files[path]
		now := scanned{File: Unreadable(path, "", s.labelKey, err), lastGood: known.lastGood, readErr: err, standsForFolder: isFolder}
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
