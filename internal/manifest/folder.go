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
	Files   []Entry  // by path
	Folders []string // that were read, with links resolved

	stamps []Entry // of the folders and of what could not be looked at
}

// An Entry is a file that may hold manifests, or something that cannot be
// looked at and so may be such a file, or a folder of them.
type Entry struct {
	Path string
	Info fs.FileInfo // nil if Err is set
	Err  error
}

// List finds the .yaml, .yml and .json files under dir. It follows links, and
// skips hidden names: editors' scratch files, .git, and the kubelet's ..data.
// It fails only if dir itself cannot be read.
func List(dir string) (Listing, error) {
	var l Listing
	err := l.walk(dir)
	return l, err
}

func (l *Listing) walk(dir string) error {
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil || slices.Contains(l.Folders, resolved) {
		return err
	}
	l.Folders = append(l.Folders, resolved)
	stamp, _ := os.Stat(dir) // if this fails, so does reading
	l.stamps = append(l.stamps, Entry{Path: dir, Info: stamp})
	children, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, child := range children {
		if strings.HasPrefix(child.Name(), ".") {
			continue
		}
		path := filepath.Join(dir, child.Name())
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.IsDir():
			err = l.walk(path)
		case info.Mode().IsRegular() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			l.Files = append(l.Files, Entry{Path: path, Info: info})
		}
		deletedMeanwhile := errors.Is(err, fs.ErrNotExist) && child.Type() != fs.ModeSymlink
		if err != nil && !deletedMeanwhile {
			l.Files, l.stamps = append(l.Files, Entry{Path: path, Err: err}), append(l.stamps, Entry{Path: path, Info: info})
		}
	}
	return nil
}

// stillHolds reports whether nothing has been touched since. Unlike List, it needs no descriptor.
func (l Listing) stillHolds() bool {
	return len(l.stamps) > 0 && !slices.ContainsFunc(slices.Concat(l.stamps, l.Files), func(was Entry) bool {
		now, _ := os.Stat(was.Path)
		return was.Err == nil && (was.Info != nil || now != nil) && !sameContent(was.Info, now)
	})
}

func (e Entry) lackedDescriptor() bool {
	return errors.Is(e.Err, syscall.EMFILE) || errors.Is(e.Err, syscall.ENFILE)
}
