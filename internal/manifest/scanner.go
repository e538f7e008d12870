package manifest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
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
	files         map[string]scanned // by path
}

type scanned struct {
	File
	info     fs.FileInfo
	lastGood []config.Document
}

// NewScanner returns a Scanner that has seen nothing yet.
func NewScanner(dir, labelKey string) *Scanner {
	return &Scanner{dir: dir, labelKey: labelKey, files: map[string]scanned{}}
}

// Scan brings the Scanner up to date, and tells visit of each folder. After an
// error, what it knew stays.
func (s *Scanner) Scan(ctx context.Context, visit func(folder string)) (changed bool, err error) {
	files := s.files
	for look := 1; ; look++ {
		listing, err := List(s.dir)
		if err != nil {
			return false, err
		}
		for _, folder := range listing.Folders {
			visit(folder)
		}
		next, unsettled := s.read(listing, files)
		if look == mostLooks {
			// A file caught empty or missing is more likely in mid-save than gone.
			for _, path := range unsettled {
				if known, ok := s.files[path]; ok && next[path].size() == 0 {
					next[path] = known
				}
			}
		}
		if len(unsettled) == 0 || look == mostLooks {
			s.files = next
			return look > 1, nil
		}
		files = next
		select {
		case <-time.After(settleTime):
		case <-ctx.Done():
			return false, nil
		}
	}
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
		if was, ok := before[entry.Path]; ok && sameContent(was.info, entry.Info) {
			files[entry.Path] = was
			continue
		}
		changed = append(changed, entry.Path)
		content, err := os.ReadFile(entry.Path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		now := scanned{File: Parse(entry.Path, content, s.labelKey), info: entry.Info}
		if err != nil {
			now.File = Unreadable(entry.Path, "", s.labelKey, err)
		}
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

func sameContent(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime()) && a.Mode() == b.Mode()
}

// ConfigMaps returns those of the last Scan. A file that stopped parsing counts
// as an invalid edit of what it held.
func (s *Scanner) ConfigMaps() []config.Document {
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
