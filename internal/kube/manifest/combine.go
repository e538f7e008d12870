package manifest

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Combine returns the ConfigMaps of all files. Two with the same name count as one if they are equal. Otherwise the intended one is
// unknown, so both become invalid. The later one is kept, for its restrictions, as "NAME in FILE".
func Combine(files []File) []configmap.Document {
	var docs []configmap.Document
	type origin struct {
		index int
		file  string
	}
	first := map[string]origin{}
	for _, file := range files {
		copies := map[string]int{}
		for _, doc := range file.ConfigMaps {
			if seen, twice := first[doc.Name]; !twice {
				first[doc.Name] = origin{len(docs), file.Name}
			} else if equal(docs[seen.index], doc) {
				continue
			} else if !doc.StandIn {
				doc.Fault = fmt.Sprintf("%s, in %s and in %s", definedTwice, seen.file, file.Name)
				docs[seen.index].Fault = doc.Fault
				doc.Name += inFile + file.Name
				if copies[doc.Name]++; copies[doc.Name] > 1 {
					doc.Name += fmt.Sprintf(", repeat %d", copies[doc.Name])
				}
			}
			docs = append(docs, doc)
		}
	}
	return docs
}

func equal(a, b configmap.Document) bool {
	return a.Fault == "" && b.Fault == "" && maps.Equal(a.Labels, b.Labels) && slices.Equal(a.Values, b.Values)
}

const (
	definedTwice = "defined twice"
	inFile       = " in " // a ConfigMap's name cannot contain a space
)

// RepeatsClash reports whether a problem is the "defined twice" of a later definition, which repeats that of the first.
func RepeatsClash(p configmap.Problem) bool {
	return strings.HasPrefix(p.Cause, definedTwice) && strings.Contains(p.ConfigMap, inFile)
}
