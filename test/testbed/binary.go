// Package testbed runs the built postern binary beside real clients, backends and API servers.
// Whatever it starts ends with the test that asked for it. It imports none of postern's packages,
// so that tests see only what a user sees.
package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

// buildDir holds the binary. Main sets it before any test runs.
var buildDir string

// Main runs the tests and removes the binary built for them. Call it from TestMain.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "postern-build"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// Binary returns the path of postern, built from this checkout on first use. It has the race
// detector if the tests do.
func Binary(t testing.TB) string {
	t.Helper()
	if buildDir == "" {
		t.Fatal("TestMain must call testbed.Main")
	}
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "postern")
	cmd := Command("go", "build", fmt.Sprintf("-race=%t", hasRaceDetector()), "-o", path, "./cmd/postern")
	cmd.Dir = RepoPath()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building postern: %w\n%s", err, output)
	}
	return path, nil
})

func hasRaceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// Postern returns a command that runs the binary.
func Postern(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return PosternAt(t, Binary(t), args...)
}

// PosternAt is Postern for the binary at path, such as that of an earlier release.
func PosternAt(t testing.TB, path string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := Command(path, args...)
	cmd.Dir = t.TempDir() // nothing that it writes can land in the checkout
	// The race detector would otherwise sleep for a second at each exit.
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	cmd.Env = append(cmd.Env, HomeEnv(t)...)
	return cmd
}

// RepoPath returns the absolute path of a file in the checkout.
func RepoPath(elem ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", filepath.Join(elem...))
}
