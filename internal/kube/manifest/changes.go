package manifest

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Change is what a Scan found: the ConfigMaps that its files held before, and hold now.
// Many may be in both.
type Change struct {
	Before, After []configmap.Document
}

// ConfigMaps returns all those of the last Scan.
func (s *Scanner) ConfigMaps() []configmap.Document {
	return s.combine(maps.Keys(s.files), func(string) bool { return true })
}

// named returns the ConfigMaps with any of the names, from whichever files hold them.
func (s *Scanner) named(names map[string]bool) []configmap.Document {
	paths := map[string]bool{}
	for name := range names {
		maps.Copy(paths, s.holders[name])
	}
	return s.combine(maps.Keys(paths), func(name string) bool { return names[name] })
}

func (s *Scanner) combine(paths iter.Seq[string], wanted func(name string) bool) []configmap.Document {
	if s.gone {
		return Unreadable(s.dir, "", s.labelKey, errors.New("the folder is gone, and counts as empty")).ConfigMaps
	}
	var files []File
	for _, path := range slices.Sorted(paths) {
		docs := slices.DeleteFunc(s.files[path].documents(), func(doc configmap.Document) bool { return !wanted(doc.Name) })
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

// replace gives each of the paths the file that files has for it, or none.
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
