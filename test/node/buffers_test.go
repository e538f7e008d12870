//go:build node

package node

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestLargeBuffersApplyToThePodAlone(t *testing.T) {
	t.Parallel()
	sysctls := []string{"/proc/sys/net/ipv4/tcp_wmem", "/proc/sys/net/ipv4/tcp_rmem"}
	ofNode := func() string { return testbed.ReadFile(t, sysctls[0]) + testbed.ReadFile(t, sysctls[1]) }
	before := ofNode()
	ns := newNamespace(t)
	ns.deploy("node-port", "large-buffers")

	// The image has no program that prints a file, so another container joins the pod.
	pod := filepath.Base(ns.pods("postern")[0])
	ns.kubectl("debug", pod, "--container=reader", "--image="+probeImage, "--profile=restricted", "--", "cat", sysctls[0], sysctls[1])
	sizes := strings.Fields(ns.waitFor("131072", "logs", pod, "--container=reader"))
	if len(sizes) != 6 || sizes[2] != strconv.Itoa(testbed.LargeBuffers.Send) || sizes[5] != strconv.Itoa(testbed.LargeBuffers.Receive) {
		t.Errorf("the pod's tcp_wmem and tcp_rmem are %v, want limits of %+v", sizes, testbed.LargeBuffers)
	}
	if after := ofNode(); after != before {
		t.Errorf("the node's sizes changed from %q to %q", before, after)
	}
}
