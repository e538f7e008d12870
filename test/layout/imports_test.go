// Package layout_test holds the directions in which packages may import.
package layout_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/postern-dev/postern/"

// Each rule forbids the packages under a prefix to depend on those under others, also indirectly.
var rules = []struct {
	under     string
	forbidden []string
}{
	{"internal/policy/", []string{"k8s.io/client-go", "internal/enforce", "internal/dataplane/", "internal/kube/", "internal/cli"}},
	{"internal/enforce", []string{"k8s.io/", "internal/dataplane/"}},
	{"internal/dataplane/", []string{"k8s.io/", "internal/kube/"}},
	{"internal/dataplane/broker", []string{"internal/dataplane/ssh", "internal/dataplane/fastlink"}},
	{"internal/kube/", []string{"controllers", "internal/dataplane/broker", "internal/cli"}},
	{"internal/audit/history", []string{"k8s.io/", "internal/dataplane/"}},
	{"internal/signin", []string{"internal/portal", "internal/dataplane/"}},
	{"internal/approval", []string{"internal/portal", "internal/dataplane/"}},
	{"internal/cli", []string{"github.com/spf13/", "internal/dataplane/broker"}},
	{"internal/", []string{"internal/gatewayapi"}},
	{"controllers", []string{"internal/gatewayapi", "internal/cli"}},
	{"reload", []string{"k8s.io/"}},
	{"discovery", []string{"k8s.io/client-go"}},
	{"cmd/", []string{"sigs.k8s.io/controller-runtime", "k8s.io/client-go/kubernetes/fake", "test/"}},
}

func TestImportsFlowOneWay(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, rule := range rules {
		applied := false
		for line := range strings.Lines(strings.ReplaceAll(string(out), module, "")) {
			name, dependencies, _ := strings.Cut(line, " ")
			if !strings.HasPrefix(name, rule.under) {
				continue
			}
			applied = true
			for dependency := range strings.FieldsSeq(dependencies) {
				forbids := func(prefix string) bool {
					return strings.HasPrefix(dependency, prefix) && !strings.HasPrefix(name, prefix)
				}
				if slices.ContainsFunc(rule.forbidden, forbids) {
					t.Errorf("%s must not depend on %s", name, dependency)
				}
			}
		}
		if !applied {
			t.Errorf("no package is under %s", rule.under)
		}
	}
}

func TestTheImageIsBuiltFromEveryFolderThatTheCommandNeeds(t *testing.T) {
	ignore, err := os.ReadFile("../../.dockerignore")
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+"cmd/postern").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, dependency := range strings.Fields(string(out)) {
		own, isOwn := strings.CutPrefix(dependency, module)
		if folder, _, _ := strings.Cut(own, "/"); isOwn && !slices.Contains(strings.Fields(string(ignore)), "!"+folder) {
			t.Errorf(".dockerignore leaves out %s", own)
		}
	}
}
