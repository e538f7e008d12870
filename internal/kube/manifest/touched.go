package manifest

// This file finds the paths that a Scan must read, without checking every path.

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Notified returns the paths to scan for file system events in visited folders. It also checks every symlink, because any event may
// have changed its target.
func (s *Scanner) Notified(names ...string) (paths []string) {
	if len(names) == 0 {
		return nil
	}
	for _, name := range names {
		if folder, known := s.byResolved[filepath.Dir(name)]; known && !isHidden(name) {
			paths = append(paths, filepath.Join(folder, filepath.Base(name)))
		}
	}
	return append(paths, s.staleIndirect()...)
}

// Sweep checks up to limit paths, in rotation, and returns those that have changed. It finds changes that cause no event, such as an
// edit on NFS.
func (s *Scanner) Sweep(limit int) []string {
	if len(s.unswept) == 0 {
		s.unswept = slices.AppendSeq(slices.Collect(maps.Keys(s.folders)), maps.Keys(s.files))
	}
	count := min(limit, len(s.unswept))
	paths := s.staleIndirect()
	for _, path := range s.unswept[:count] {
		if _, isFolder := s.folders[path]; isFolder {
			paths = append(paths, s.newIn(path)...)
		} else if file, known := s.files[path]; known && !sameContent(file.info, lookUp(path).info) {
			paths = append(paths, path)
		}
	}
	s.unswept = s.unswept[count:]
	return paths
}

// staleIndirect returns the symlinks whose target or content has changed, and all paths that could not be read.
func (s *Scanner) staleIndirect() (paths []string) {
	if root, known := s.folders[s.dir]; !known || !os.SameFile(root, lookUp(s.dir).info) {
		return []string{s.dir}
	}
	for path := range s.indirect {
		folder, isFolder := s.folders[path]
		if now := lookUp(path).info; isFolder && !os.SameFile(folder, now) || !isFolder && !sameContent(s.files[path].info, now) {
			paths = append(paths, path)
		}
	}
	return paths
}

// newIn returns the paths that were added to a folder since it was last listed.
func (s *Scanner) newIn(folder string) (paths []string) {
	info := lookUp(folder).info
	if sameContent(s.folders[folder], info) {
		return nil
	}
	children, err := os.ReadDir(folder)
	if err != nil || !os.SameFile(s.folders[folder], info) {
		return []string{folder}
	}
	s.folders[folder] = info
	for _, child := range children {
		path := filepath.Join(folder, child.Name())
		_, isFile := s.files[path]
		_, isFolder := s.folders[path]
		if !isFile && !isFolder && !isHidden(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func isHidden(path string) bool { return strings.HasPrefix(filepath.Base(path), ".") }
