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

// A Listing is the manifests in a folder and below it.
type Listing struct {
	Files   []Entry // by path
	folders []Entry // that were read
	// byResolved has the path of each folder, by that path with its links resolved.
	byResolved map[string]string
}

// An Entry is a file that may hold manifests, or something that cannot be
// looked at and so may be such a file, or a folder of them.
type Entry struct {
	Path string
	Info fs.FileInfo // nil if Err is set
	Err  error
	link bool
}

// List finds the .yaml, .yml and .json files under dir. It follows links, and
// skips hidden names: editors' scratch files, .git, and the kubelet's ..data.
// It fails only if dir itself cannot be read.
func List(dir string) (Listing, error) {
	l := Listing{byResolved: map[string]string{}}
	err := l.walk(look(dir))
	return l, err
}

// look returns the entry for a path. It has neither Info nor Err if nothing is there.
func look(path string) Entry {
	entry := Entry{Path: path}
	entry.Info, entry.Err = os.Lstat(path)
	if errors.Is(entry.Err, fs.ErrNotExist) {
		return Entry{Path: path}
	}
	if entry.Err == nil && entry.Info.Mode()&fs.ModeSymlink != 0 {
		entry.link = true
		entry.Info, entry.Err = os.Stat(path)
	}
	return entry
}

func (e Entry) isFolder() bool { return e.Info != nil && e.Info.IsDir() }

func (e Entry) mayHoldManifests() bool {
	extension := strings.ToLower(filepath.Ext(e.Path))
	return e.Err != nil || e.Info != nil && e.Info.Mode().IsRegular() && slices.Contains([]string{".yaml", ".yml", ".json"}, extension)
}

func (l *Listing) walk(folder Entry) error {
	resolved, err := filepath.EvalSymlinks(folder.Path)
	if err == nil {
		resolved, err = filepath.Abs(resolved)
	}
	if _, seen := l.byResolved[resolved]; err != nil || seen {
		return err
	}
	children, err := os.ReadDir(folder.Path)
	if err != nil {
		return err
	}
	l.byResolved[resolved] = folder.Path
	l.folders = append(l.folders, folder)
	for _, child := range children {
		if isHidden(child.Name()) {
			continue
		}
		entry := look(filepath.Join(folder.Path, child.Name()))
		if entry.isFolder() {
			err := l.walk(entry)
			deletedMeanwhile := errors.Is(err, fs.ErrNotExist) && !entry.link
			if err == nil || deletedMeanwhile {
				continue
			}
			entry.Info, entry.Err = nil, err
		}
		if entry.mayHoldManifests() {
			l.Files = append(l.Files, entry)
		}
	}
	return nil
}

func lacksDescriptor(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
