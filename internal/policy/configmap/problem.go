package configmap

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/postern-dev/postern/internal/printable"
)

// A Place is a position inside a ConfigMap. Any field may be zero.
type Place struct {
	Key  string `json:"key,omitempty"`  // the data key
	Line int    `json:"line,omitempty"` // counted from the start of that key's value
	Path string `json:"path,omitempty"` // such as alice.dial[1]
}

// A Problem is something wrong with a ConfigMap, for its author to read.
type Problem struct {
	ConfigMap string `json:"configMap"`
	Place
	Cause string `json:"cause"`

	// Warning marks a problem that leaves the ConfigMap valid.
	Warning bool `json:"warning,omitempty"`
}

// String gives the problem as one printable line.
func (p Problem) String() string {
	return printable.String(p.ConfigMap) + ": " + p.Detail()
}

// Detail is String without the name of the ConfigMap.
func (p Problem) Detail() string {
	parts := []string{p.Key, "", p.Path, "", p.Cause}
	if p.Line > 0 {
		parts[1] = "line " + strconv.Itoa(p.Line)
	}
	if p.Warning {
		parts[3] = "warning"
	}
	return printable.String(strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": "))
}

// CompareProblems orders problems by their ConfigMaps, and then by their causes.
func CompareProblems(a, b Problem) int {
	return cmp.Or(cmp.Compare(a.ConfigMap, b.ConfigMap), cmp.Compare(a.Cause, b.Cause))
}

// Invalid reports whether any of the problems is more than a warning.
func Invalid(problems []Problem) bool {
	return slices.ContainsFunc(problems, func(p Problem) bool { return !p.Warning })
}

// A Report collects the problems of one ConfigMap.
type Report struct {
	ConfigMap string
	Problems  []Problem
	errors    int
}

// Errorf records a problem that makes its place invalid.
func (r *Report) Errorf(at Place, format string, args ...any) {
	r.errors++
	r.Problems = append(r.Problems, Problem{ConfigMap: r.ConfigMap, Place: at, Cause: fmt.Sprintf(format, args...)})
}

// Warnf records a warning.
func (r *Report) Warnf(at Place, format string, args ...any) {
	r.Problems = append(r.Problems, Problem{ConfigMap: r.ConfigMap, Place: at, Cause: fmt.Sprintf(format, args...), Warning: true})
}

// Errors counts the calls of Errorf. A parser compares it before and after a
// part to learn whether that part was valid.
func (r *Report) Errors() int { return r.errors }
