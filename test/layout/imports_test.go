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

func TestImportsFlowOneWay(t *testing.T) {
	state := []string{module + "internal/live", module + "reload"}
	serving := []string{module + "internal/broker", module + "internal/gateway", module + "internal/tunnel"}
	for _, layer := range []struct{ packages, mayNotImport []string }{
		{ // pure logic
			[]string{"internal/access", "internal/address", "internal/config", "internal/yamltree", "internal/rule", "internal/lint", "internal/catalog", "internal/routing", "internal/netpol", "internal/condition", "internal/amend", "internal/manifest", "internal/imports", "internal/report", "discovery"},
			slices.Concat([]string{"k8s.io/client-go"}, state, serving),
		},
		{[]string{"internal/live", "reload"}, append([]string{"k8s.io/"}, serving...)},
		{ // the broker knows no transport
			[]string{"internal/broker", "internal/quota"},
			[]string{"k8s.io/", module + "internal/gateway", module + "internal/sshwire", module + "internal/mux"},
		},
		{[]string{"internal/gateway", "internal/tunnel", "internal/link", "internal/stream", "internal/sshwire", "internal/mux", "internal/haproxy", "internal/audit", "internal/sessions", "internal/logwriter"}, []string{"k8s.io/"}},
		{[]string{"internal/feed", "internal/informer", "internal/publish", "internal/replica"}, append([]string{module + "controllers"}, serving...)},
		{[]string{"internal/cli"}, []string{"github.com/spf13/cobra"}},
		{[]string{"cmd/postern"}, []string{"sigs.k8s.io/controller-runtime", "k8s.io/client-go/kubernetes/fake", module + "test/"}},
	} {
		for _, name := range layer.packages {
			out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Deps " "}}`, module+name).Output()
			if err != nil {
				t.Fatalf("go list %s: %v", name, err)
			}
			for _, dependency := range strings.Fields(string(out)) {
				if slices.ContainsFunc(layer.mayNotImport, func(prefix string) bool { return strings.HasPrefix(dependency, prefix) }) {
					t.Errorf("%s must not depend on %s", name, dependency)
				}
			}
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

// Executing a template makes the linker keep every exported method, which each gateway pays for in memory.
func TestTheCommandUsesNoTemplates(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"cmd/postern").Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		name, imports, _ := strings.Cut(line, " ")
		if strings.HasPrefix(name, module) && (strings.Contains(imports, "text/template") || strings.Contains(imports, "html/template")) {
			t.Errorf("%s imports a template package", name)
		}
	}
}
