// Package policies runs the built binary against a real API server, with the shipped rights, and has
// cyclonus judge the NetworkPolicies that it writes. It is a module of its own to keep cyclonus out of
// postern's dependencies.
package policies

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

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
