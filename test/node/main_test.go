//go:build node

package node

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

const (
	nodeIP   = "10.77.0.1"
	registry = "registry.test"

	posternImage = registry + "/postern:test"
	haproxyImage = registry + "/postern-haproxy:test"
	probeImage   = registry + "/probe:v1"

	// patience bounds every wait. It is longer than the test bed's, as pods take a while to start and to end.
	patience     = 4 * time.Minute
	pollInterval = 300 * time.Millisecond
)

// nodeDir has the node's logs and keys.
var nodeDir = os.Getenv("TEST_NODE_DIR")

func TestMain(m *testing.M) {
	// Elsewhere, kubectl would reach whichever cluster the user's kubeconfig names.
	if nodeDir == "" {
		log.Fatal("these tests run only inside scripts/node.sh: use make test-node")
	}
	// These tests mostly wait, so run more in parallel than there are cores. A -parallel flag overrides this.
	if err := flag.Set("test.parallel", "4"); err != nil {
		log.Fatal(err)
	}
	for _, variables := range [][]string{{"IMAGE=" + posternImage}, {"IMAGE=" + haproxyImage, "TARGET=haproxy"}} {
		cmd := testbed.Command("make", append([]string{"-C", testbed.RepoPath(), "image"}, variables...)...)
		if output, err := cmd.CombinedOutput(); err != nil {
			log.Fatalf("%s: %v\n%s", cmd, err, output)
		}
	}
	m.Run()
}

// command returns a command that runs in the checkout, and is killed if it hangs.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = testbed.RepoPath()
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes open
	return cmd
}

// try runs cmd and returns its standard output. An error includes all that it printed.
func try(cmd *exec.Cmd) (string, error) {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// run is try for a command that must succeed.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	output, err := try(cmd)
	must(t, err)
	return output
}

// waitFor repeats attempt until its output contains want, and returns that output.
func waitFor(t *testing.T, want string, attempt func() (string, error)) string {
	t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		output, err := attempt()
		if err == nil && strings.Contains(output, want) {
			return output
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up after %s waiting for %q: got %q, %v", patience, want, output, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
