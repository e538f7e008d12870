package manifest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Change is the result of a Scan: the ConfigMaps that the changed files held before, and those that they hold now. A ConfigMap may
// be in both.
type Change struct {
	Before, After []configmap.Document
}

// named returns the ConfigMaps with any of the names, from all files.
func (s *Scanner) named(names map[string]bool) []configmap.Document {
	if s.gone {
		return s.reader.unreadable(s.dir, "", errors.New("the folder is gone, and counts as empty")).ConfigMaps
	}
	paths := map[string]bool{}
	for name := range names {
		maps.Copy(paths, s.holders[name])
	}
	var files []File
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		docs := slices.DeleteFunc(s.files[path].documents(), func(doc configmap.Document) bool { return !names[doc.Name] })
		files = append(files, File{Name: path, ConfigMaps: docs})
	}
	return Combine(files)
}

// documents returns a file's ConfigMaps. A file that stopped parsing counts as an invalid edit of what it held.
func (f scanned) documents() []configmap.Document {
	docs := slices.Clone(f.ConfigMaps)
	if f.Err != nil {
		for _, doc := range f.lastGood {
			doc.Fault = fmt.Sprintf("its file %s cannot be read: %v", f.Name, f.Err)
			docs = append(docs, doc)
		}
	}
	return docs
}

// replace stores the entry in files for each of the paths, and forgets the paths that have none.
func (s *Scanner) replace(paths map[string]bool, files map[string]scanned, gone bool) Change {
	names := map[string]bool{}
	for path := range paths {
		for _, doc := range slices.Concat(s.files[path].documents(), files[path].documents()) {
			names[doc.Name] = true
		}
	}
	before := s.named(names)
	for path := range paths {
		for _, doc := range s.files[path].documents() {
			delete(s.holders[doc.Name], path)
			if len(s.holders[doc.Name]) == 0 {
				delete(s.holders, doc.Name)
			}
		}
		delete(s.files, path)
		delete(s.indirect, path)
		file, exists := files[path]
		if !exists {
			continue
		}
		s.files[path] = file
		if file.link || file.readErr != nil {
			s.indirect[path] = true
		}
		for _, doc := range file.documents() {
			if s.holders[doc.Name] == nil {
				s.holders[doc.Name] = map[string]bool{}
			}
			s.holders[doc.Name][path] = true
		}
	}
	s.gone = gone
	return Change{Before: before, After: s.named(names)}
}
