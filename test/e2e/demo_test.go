package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// demoCommand returns the demo, and the folder that it works in.
func demoCommand(t *testing.T) (cmd *exec.Cmd, scratch string) {
	t.Helper()
	testbed.Program(t, "ssh")
	// The demo builds its web server, which with a cold cache takes longer than a test waits.
	build := exec.CommandContext(t.Context(), "go", "build", "-o", os.DevNull, testbed.RepoPath("examples", "demo", "web"))
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	scratch = testbed.SocketDir(t)
	// Go's cache would otherwise move with the gateway's own.
	goCache, err := exec.CommandContext(t.Context(), "go", "env", "GOCACHE").Output()
	must(t, err)
	cmd = testbed.Command(testbed.RepoPath("scripts", "demo.sh"), testbed.Binary(t))
	cmd.Env = append(os.Environ(), "TMPDIR="+scratch, "XDG_CACHE_HOME="+testbed.SocketDir(t), "GOCACHE="+strings.TrimSpace(string(goCache)))
	return cmd, scratch
}

func TestDemoCanStayUpWithAPortalForEachUser(t *testing.T) {
	t.Parallel()
	cmd, _ := demoCommand(t)
	cmd.Env = append(cmd.Env, "STAY=1")
	demo := testbed.Start(t, cmd)
	testbed.Within(t, 4*testbed.Patience, "the demo stays up", func() bool { return demo.Stdout.Contains("Ctrl-C stops") })
	for _, user := range []string{"alice", "bob"} {
		url := strings.Fields(demo.Stdout.WaitFor(user + ": http://localhost:"))[1]
		page := testbed.MustRun(t, testbed.Command(testbed.Program(t, "curl"), "--silent", "--noproxy", "*", url))
		if !strings.Contains(page, "<strong>"+user) || !strings.Contains(page, "sockets/wiki") || !strings.Contains(page, "on request") {
			t.Errorf("%s's portal is %s", user, page)
		}
	}
	demo.Signal(syscall.SIGTERM)
	demo.Wait()
}

func TestDemoShowsACutAndAnApprovalAndCleansUp(t *testing.T) {
	t.Parallel()
	cmd, scratch := demoCommand(t)
	output := testbed.MustRun(t, cmd)

	const steps = `(?s)-L (\d+):(\S+) .*Hello from.*tick 3.*was cut.*prohibited.*Hello from.*approved by bob.*stand-in for orders`
	story := regexp.MustCompile(steps).FindStringSubmatch(output)
	if story == nil {
		t.Fatal("the demo did not show a page, a cut, a refusal, the page again and an approval")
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
