// Package clusters tests replicas, and two linked clusters, each with a real API server and a real
// kube-proxy. Nodes and pods are network namespaces that the test makes, with no way out of them.
package clusters

import (
	"flag"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so run more in parallel than there are cores. A -parallel flag overrides this.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	testbed.Main(m)
}
