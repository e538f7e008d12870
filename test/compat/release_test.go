// Package compat tries the two promises of CONTRIBUTING.md on the released commit, which it builds from git history.
// It imports no package of postern but the test bed.
package compat

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

const releasedCommit = "ccd1069b206534cc0e01768e615363484173e52d"

var errNoHistory = errors.New("git does not have the released commit " + releasedCommit +
	" (in a shallow clone, run git fetch --unshallow)")

func TestMain(m *testing.M) { testbed.Main(m) }

// A version is one postern: the release, or this checkout.
type version struct {
	name   string
	source string // the root of its module
	binary string
}

func current(t *testing.T) version {
	t.Helper()
	return version{name: "current", source: testbed.RepoPath(), binary: testbed.Binary(t)}
}

func released(t *testing.T) version {
	t.Helper()
	release, err := buildRelease()
	if errors.Is(err, errNoHistory) {
		testbed.Skip(t, "%v", err)
	}
	must(t, err)
	return release
}

// buildRelease keeps the source and the binary in .tools, so that later runs compile nothing.
// The binary has no race detector, because nobody could fix what that finds.
var buildRelease = sync.OnceValues(func() (version, error) {
	source := testbed.RepoPath(".tools", "released", releasedCommit)
	if _, err := os.Stat(source); err != nil {
		if err := extractRelease(source); err != nil {
			return version{}, err
		}
	}
	release := version{name: "released", source: source, binary: filepath.Join(source, "bin", "postern")}
	_, err := runIn(source, "go", "build", "-buildvcs=false", "-o", release.binary, "./cmd/postern")
	return release, err
})

// extractRelease renames the finished folder into place, so that an interrupted run leaves no partial source.
func extractRelease(target string) error {
	if _, err := runIn(testbed.RepoPath(), "git", "cat-file", "-e", releasedCommit); err != nil {
		return fmt.Errorf("%w: %w", errNoHistory, err)
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o755); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(target), "staging")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	archive := filepath.Join(staging, "source.tar")
	if _, err := runIn(testbed.RepoPath(), "git", "archive", "--prefix=source/", "--output", archive, releasedCommit); err != nil {
		return err
	}
	if _, err := runIn(staging, "tar", "-xf", archive); err != nil {
		return err
	}
	err = os.Rename(filepath.Join(staging, "source"), target)
	if errors.Is(err, os.ErrExist) { // a concurrent run has extracted it
		return nil
	}
	return err
}

// runIn returns a program's standard output. Unlike testbed.MustRun, it has no time limit, which a cold build would pass.
func runIn(dir, program string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := testbed.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return string(stdout), nil
}

// bothWays runs a test twice, with the versions in either order. format names the run from the two versions.
func bothWays(t *testing.T, format string, test func(t *testing.T, first, second version)) {
	release, checkout := released(t), current(t)
	for _, pair := range [][2]version{{release, checkout}, {checkout, release}} {
		t.Run(fmt.Sprintf(format, pair[0].name, pair[1].name), func(t *testing.T) {
			t.Parallel()
			test(t, pair[0], pair[1])
		})
	}
}

func (v version) command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	return testbed.PosternAt(t, v.binary, args...)
}

// startOn runs a gateway on a folder, and waits until it is ready.
func (v version) startOn(t *testing.T, dir *testbed.Dir, args ...string) *testbed.Gateway {
	t.Helper()
	gateway := testbed.LaunchGatewayAt(t, v.binary, append([]string{"--dir", dir.Path}, args...)...)
	gateway.WaitReady()
	return gateway
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
