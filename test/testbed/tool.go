package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Tool is Program for what scripts/tools.sh provides, such as etcd or kubectl. It looks in
// KUBEBUILDER_ASSETS, in .tools/bin and on PATH, in that order.
func Tool(t testing.TB, name string) string {
	t.Helper()
	skipIfShort(t, name)
	candidates := []string{RepoPath(".tools", "bin", name), name}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		candidates = append([]string{filepath.Join(assets, name)}, candidates...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Skip(t, "%s is not installed (run make tools)", name)
	return ""
}
