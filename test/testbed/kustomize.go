package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"
)

// Kubectl returns a command that runs kubectl as the account.
func (a Account) Kubectl(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	global := []string{"--kubeconfig", a.Kubeconfig(t), "--cache-dir", filepath.Join(buildDir, "kubectl")}
	return Command(Tool(t, "kubectl"), append(global, args...)...)
}

// Overlay writes a kustomization that puts the one in dir into the namespace, and returns its
// folder. components are names in manifests/components.
func (n *Namespace) Overlay(t testing.TB, dir string, components ...string) string {
	t.Helper()
	overlay, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	relative := func(path string) string { // kustomize takes no absolute paths
		path, err := filepath.Rel(overlay, path)
		must(t, err)
		return path
	}
	componentDirs := make([]string, len(components))
	for i, name := range components {
		componentDirs[i] = relative(RepoPath("manifests", "components", name))
	}
	// Tests share a cluster, so what has no namespace takes the namespace's name.
	rename := map[string]any{
		"target": map[string]string{"kind": "ClusterRole|ClusterRoleBinding"},
		"patch":  "- {op: replace, path: /metadata/name, value: " + n.Name + "}",
	}
	text, err := yaml.Marshal(map[string]any{
		"namespace":  n.Name,
		"resources":  []string{relative(dir)},
		"components": componentDirs,
		"patches":    []any{rename},
	})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(overlay, "kustomization.yaml"), text, 0o600))
	return overlay
}
