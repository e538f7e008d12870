package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestDemoFetchesAPageShowsTheCutAndCleansUp(t *testing.T) {
	t.Parallel()
	testbed.Program(t, "ssh")
	// The demo builds its web server, which with a cold cache takes longer than a test waits.
	build := exec.CommandContext(t.Context(), "go", "build", "-o", os.DevNull, testbed.RepoPath("examples", "demo", "web"))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	scratch := testbed.SocketDir(t)
	// Go's cache would otherwise move with the gateway's own.
	goCache, err := exec.CommandContext(t.Context(), "go", "env", "GOCACHE").Output()
	must(t, err)
	cmd := testbed.Command(testbed.RepoPath("scripts", "demo.sh"), testbed.Binary(t))
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch, "XDG_CACHE_HOME="+testbed.SocketDir(t), "GOCACHE="+strings.TrimSpace(string(goCache)))
	output := testbed.MustRun(t, cmd)

	story := regexp.MustCompile(`(?s)-L (\d+):(\S+) .*Hello from.*tick 3.*was cut.*prohibited.*Hello from`).FindStringSubmatch(output)
	if story == nil {
		t.Fatal("the demo did not show a page, a cut, a refusal and the page again")
	}
	for _, addr := range []string{"127.0.0.1:" + story[1], story[2]} {
		if testbed.Listening(addr) {
			t.Errorf("the demo left a listener on %s", addr)
		}
	}
	if left, err := os.ReadDir(scratch); err != nil || len(left) > 0 {
		t.Errorf("the demo left %v behind (%v)", left, err)
	}
}
