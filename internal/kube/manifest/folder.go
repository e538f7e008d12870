package manifest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// A listing has the manifest files in a folder and its subfolders.
type listing struct {
	files   []dirEntry // sorted by path
	folders []dirEntry // that were read
	// byResolved maps the path of each folder with its symlinks resolved to its path as listed.
	byResolved map[string]string
}

// A dirEntry is a file that may hold manifests, or a path that cannot be inspected and so may be such a file or a folder of them.
type dirEntry struct {
	path string
	info fs.FileInfo // nil if err is set
	err  error
	link bool
}

// list finds the .yaml, .yml and .json files under dir. It follows links, and
// skips hidden names: editors' scratch files, .git, and the kubelet's ..data.
// It fails only if dir itself cannot be read.
func list(dir string) (listing, error) {
	l := listing{byResolved: map[string]string{}}
	err := l.walk(lookUp(dir))
	return l, err
}

// lookUp returns the entry for a path. It has neither info nor err if the path does not exist.
func lookUp(path string) dirEntry {
	entry := dirEntry{path: path}
	entry.info, entry.err = os.Lstat(path)
	if errors.Is(entry.err, fs.ErrNotExist) {
		return dirEntry{path: path}
	}
	if entry.err == nil && entry.info.Mode()&fs.ModeSymlink != 0 {
		entry.link = true
		entry.info, entry.err = os.Stat(path)
	}
	return entry
}

func (e dirEntry) isFolder() bool { return e.info != nil && e.info.IsDir() }

func (e dirEntry) mayHoldManifests() bool {
	extension := strings.ToLower(filepath.Ext(e.path))
	return e.err != nil || e.info != nil && e.info.Mode().IsRegular() && slices.Contains([]string{".yaml", ".yml", ".json"}, extension)
}

func (l *listing) walk(folder dirEntry) error {
	resolved, err := filepath.EvalSymlinks(folder.path)
	if err == nil {
		resolved, err = filepath.Abs(resolved)
	}
	if _, seen := l.byResolved[resolved]; err != nil || seen {
		return err
	}
	children, err := os.ReadDir(folder.path)
	if err != nil {
		return err
	}
	l.byResolved[resolved] = folder.path
	l.folders = append(l.folders, folder)
	for _, child := range children {
		if isHidden(child.Name()) {
			continue
		}
		entry := lookUp(filepath.Join(folder.path, child.Name()))
		if entry.isFolder() {
			err := l.walk(entry)
			deletedMeanwhile := errors.Is(err, fs.ErrNotExist) && !entry.link
			if err == nil || deletedMeanwhile {
				continue
			}
			entry.info, entry.err = nil, err
		}
		if entry.mayHoldManifests() {
			l.files = append(l.files, entry)
		}
	}
	return nil
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
