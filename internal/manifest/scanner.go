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

	"github.com/postern-dev/postern/internal/config"
)

const (
	// Editors save in steps: truncate or move away, then write. A file is believed
	// only when two looks this far apart agree on it.
	settleTime = 15 * time.Millisecond
	// A folder that never comes to rest is taken as it is after so many looks.
	mostLooks = 10
)

// A Scanner follows a folder, and parses only the files that change.
type Scanner struct {
	dir, labelKey string
	files         map[string]scanned // by path; nil before the first Scan
	listing       Listing            // that they were read from
	gone          bool               // the folder does not exist
	readFile      func(string) ([]byte, error)
}

type scanned struct {
	File
	info     fs.FileInfo
	lastGood []config.Document
	readErr  error // why its content is out of reach; info is then nil
}

// NewScanner returns a Scanner that has seen nothing yet.
func NewScanner(dir, labelKey string) *Scanner {
	return &Scanner{dir: dir, labelKey: labelKey, readFile: os.ReadFile}
}

// Scan brings the Scanner up to date, and tells visit of each folder. Only the
// first can fail: it knows nothing of the restrictions in what it cannot read.
// Later, such trouble shows as a Fault among the ConfigMaps.
func (s *Scanner) Scan(ctx context.Context, visit func(folder string)) (changed bool, err error) {
	files := s.files
	for look := 1; ; look++ {
		listing, err := List(s.dir)
		gone := errors.Is(err, fs.ErrNotExist) && s.files != nil
		if err != nil && s.files == nil {
			return false, err
		} else if err != nil && !gone {
			listing.Files = []Entry{{Path: filepath.Clean(s.dir), Err: err}}
		}
		// Being out of descriptors is no edit, and must not end everyone's access.
		if slices.ContainsFunc(listing.Files, Entry.lackedDescriptor) && s.listing.stillHolds() {
			return false, nil
		}
		for _, folder := range listing.Folders {
			visit(folder)
		}
		next, unsettled := s.read(listing, files)
		if look == mostLooks {
			// A file caught empty or missing is more likely in mid-save than gone.
			for _, path := range unsettled {
				if known, ok := s.files[path]; ok && next[path].size() == 0 && !gone {
					next[path] = known
				}
			}
		}
		// A folder that has just vanished gets every look: it may be between two renames.
		if len(unsettled) == 0 && (!gone || s.gone) || look == mostLooks {
			if err := firstReadErr(next); err != nil && s.files == nil {
				return false, fmt.Errorf("%w (it may hold restrictions: mend it or remove it)", err)
			}
			changed = look > 1 || gone != s.gone
			s.files, s.listing, s.gone = next, listing, gone
			return changed, nil
		}
		files = next
		select {
		case <-time.After(settleTime):
		case <-ctx.Done():
			return false, nil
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
			s.loseSightOf(entry.Path, err, files)
			if fmt.Sprint(before[entry.Path].readErr) != err.Error() {
				changed = append(changed, entry.Path)
			}
			continue
		}
		changed = append(changed, entry.Path)
		now := scanned{File: Parse(entry.Path, content, s.labelKey), info: entry.Info}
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
// every file known at or below it.
func (s *Scanner) loseSightOf(lost string, err error, files map[string]scanned) {
	files[lost] = scanned{File: Unreadable(lost, "", s.labelKey, err), readErr: err}
	for path, known := range s.files {
		if below, relErr := filepath.Rel(lost, path); relErr != nil || !filepath.IsLocal(below) {
			continue
		}
		now := scanned{File: Unreadable(path, "", s.labelKey, err), lastGood: known.lastGood, readErr: err}
		if known.Err != nil { // keep what was salvaged
			now.ConfigMaps = slices.Clone(known.ConfigMaps)
			for i := range now.ConfigMaps {
				now.ConfigMaps[i].Fault = err.Error()
			}
		}
		files[path] = now
	}
}

func sameContent(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

// ConfigMaps returns those of the last Scan. A file that stopped parsing counts
// as an invalid edit of what it held.
func (s *Scanner) ConfigMaps() []config.Document {
	if s.gone {
		return Unreadable(s.dir, "", s.labelKey, errors.New("the folder is gone, and counts as empty")).ConfigMaps
	}
	var files []File
	for _, path := range slices.Sorted(maps.Keys(s.files)) {
		file := s.files[path]
		if file.Err != nil {
			file.ConfigMaps = slices.Clone(file.ConfigMaps)
			for _, doc := range file.lastGood {
				doc.Fault = fmt.Sprintf("its file %s cannot be read: %v", path, file.Err)
				file.ConfigMaps = append(file.ConfigMaps, doc)
			}
		}
		files = append(files, file.File)
	}
	return Combine(files)
}
