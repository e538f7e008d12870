//go:build node

package node

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// clusterCommands returns the lines of the README's block for a cluster.
func clusterCommands(t *testing.T) []string {
	t.Helper()
	for _, part := range strings.Split(testbed.ReadFile(t, testbed.RepoPath("README.md")), "```sh\n")[1:] {
		if block, _, _ := strings.Cut(part, "```"); strings.Contains(block, "make deploy") {
			return strings.FieldsFunc(block, func(r rune) bool { return r == '\n' })
		}
	}
	t.Fatal("the README has no block with make deploy")
	return nil
}

// Only REGISTRY and GATEWAY are filled in. No other test may use the namespace postern, or the local port 5432.
func TestTheREADMEsClusterCommandsWorkAsPrinted(t *testing.T) {
	t.Parallel()
	ns := firstCluster.createNamespace(t, "postern")
	ns.startServer("postgres", 5432)
	alice := user{t: t, name: "alice", key: testbed.NewKey(t)}
	folder := filepath.Dir(testbed.TempFile(t, "alice.pub", alice.key.Line+"\n"))
	must(t, os.Symlink(testbed.RepoPath("bin"), filepath.Join(folder, "bin")))

	var gateway string
	var forward *testbed.Process
	for _, line := range clusterCommands(t) {
		line = strings.NewReplacer("REGISTRY", registry, "GATEWAY", gateway).Replace(line)
		if strings.HasPrefix(line, "ssh ") {
			forward = testbed.Start(t, alice.shell(line))
			waitAnswer(t, "localhost:5432", "postgres")
			continue
		}
		cmd := command(t, "bash", "-c", line)
		if !strings.HasPrefix(line, "make ") {
			cmd.Dir = folder // alice.pub stays out of the checkout
		}
		run(t, cmd)
		if strings.HasPrefix(line, "make deploy") {
			ns.waitRollout("deployment/postern")
			gateway = ns.provideBalancer("postern")
		}
	}

	if forward == nil {
		t.Fatal("the README has no ssh command")
	}
	forward.Wait() // the last command revoked her
	again := alice.ssh(gateway+":2222", "-N")
	again.Stderr.WaitFor("Permission denied")
}
