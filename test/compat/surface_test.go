package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A surface is a set of things that a program may rely on, such as flags or JSON fields, as one version really shows them.
type surface map[string]bool

func (s surface) add(format string, args ...any) { s[fmt.Sprintf(format, args...)] = true }

// assertNothingLost observes both versions in the same way. go test -v lists what is compared.
func assertNothingLost(t *testing.T, observe func(t *testing.T, v version) surface) {
	t.Helper()
	assertKept(t, observe(t, released(t)), observe(t, current(t)))
}

func assertKept(t *testing.T, before, after surface) {
	t.Helper()
	if len(before) == 0 {
		t.Fatal("nothing was observed of the release")
	}
	for _, item := range slices.Sorted(maps.Keys(before)) {
		if !after[item] {
			t.Errorf("lost since the release: %s", item)
		} else if testing.Verbose() {
			t.Logf("kept: %s", item)
		}
	}
}

// addJSON adds the path and the type of each value in a document. The items of a list share one path.
func (s surface) addJSON(t *testing.T, name, document string) {
	t.Helper()
	var root any
	if err := json.Unmarshal([]byte(document), &root); err != nil {
		t.Fatalf("%s is not JSON: %v\n%s", name, err, document)
	}
	s.addValue(name+": ", root)
}

func (s surface) addValue(path string, value any) {
	switch value := value.(type) {
	case nil: // a null promises no type
	case map[string]any:
		for key, field := range value {
			s.addValue(path+"."+key, field)
		}
	case []any:
		s.add("%s is a list", path)
		for _, item := range value {
			s.addValue(path+"[]", item)
		}
	default:
		s.add("%s is a %T", path, value)
	}
}

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (\w+) (\w+)$`)
	metricSeries = regexp.MustCompile(`(?m)^(\w+)\{(.*)\} `)
	metricLabel  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// addMetrics adds the name, the type, the labels and the labels' values of each metric.
func (s surface) addMetrics(exposition string) {
	for _, metric := range metricType.FindAllStringSubmatch(exposition, -1) {
		s.add("the %s %s", metric[2], metric[1])
	}
	for _, series := range metricSeries.FindAllStringSubmatch(exposition, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(series[2], -1) {
			if label[1] == "version" { // its value differs by design
				s.add("%s{version}", series[1])
			} else {
				s.add("%s{%s}", series[1], label[0])
			}
		}
	}
}

var (
	helpCommand = regexp.MustCompile(`(?m)^  ([a-z][\w-]*) +[A-Z]`)
	helpFlag    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  `)
)

func TestNoCommandOrFlagIsLost(t *testing.T) {
	t.Parallel()
	assertNothingLost(t, func(t *testing.T, v version) surface {
		seen := surface{}
		seen.addHelp(t, v)
		return seen
	})
}

// addHelp adds a command's flags, and its subcommands with theirs.
func (s surface) addHelp(t *testing.T, v version, command ...string) {
	name := strings.Join(append([]string{"postern"}, command...), " ")
	help := testbed.MustRun(t, v.command(t, slices.Concat(command, []string{"--help"})...))
	s.add("%s", name)
	for _, flag := range helpFlag.FindAllStringSubmatch(help, -1) {
		short, long, takesValue := flag[1], flag[2], flag[3] != ""
		if takesValue {
			long += " VALUE"
		}
		s.add("%s %s", name, long)
		if short != "" {
			s.add("%s %s for %s", name, short, long)
		}
	}
	for _, subcommand := range helpCommand.FindAllStringSubmatch(help, -1) {
		s.addHelp(t, v, slices.Concat(command, subcommand[1:])...)
	}
}
