// Package e2e tests the built binary from outside, with real clients and a real API server.
package e2e

import (
	"flag"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so run more in parallel than there are cores. A -parallel flag overrides this.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	testbed.Main(m)
}
