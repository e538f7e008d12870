//go:build node

package node

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// cluster is one of the one-node clusters of scripts/node.sh.
type cluster struct {
	context, nodeIP, domain string
	// enter has the arguments with which nsenter runs a command in the node's network and with its kubeconfig.
	enter []string
}

// firstCluster is the one that all tests share.
var firstCluster = cluster{context: "node", nodeIP: nodeIP, domain: "cluster.local"}

// startSecondCluster starts a cluster that can dial the first, and that the first cannot dial. Its commands have the contexts
// of both. Only one can run at a time.
func startSecondCluster(t *testing.T) cluster {
	t.Helper()
	cmd := testbed.Command(testbed.RepoPath("scripts", "node.sh"), "--second", "sh", "-c", "echo started && exec cat")
	stdin, err := cmd.StdinPipe()
	must(t, err)
	node := testbed.Start(t, cmd)
	t.Cleanup(func() {
		stdin.Close() // unlike a kill, this lets the script remove the router
		testbed.Within(t, patience, "the second node has stopped", func() bool { return !node.Running() })
	})
	testbed.Within(t, patience, "the second node has started", func() bool { return node.Stdout.Contains("started") || !node.Running() })
	node.Stdout.WaitFor("started")

	kubeconfigs := filepath.Join(nodeDir, "second", "kubeconfig") + ":" + os.Getenv("KUBECONFIG")
	return cluster{
		context: "second", nodeIP: "10.78.0.1", domain: "second.test",
		enter: []string{"--net=/run/second-network", "env", "KUBECONFIG=" + kubeconfigs},
	}
}

func (c cluster) command(t *testing.T, program string, args ...string) *exec.Cmd {
	if c.enter == nil {
		return command(t, program, args...)
	}
	return command(t, "nsenter", slices.Concat(c.enter, []string{program}, args)...)
}
