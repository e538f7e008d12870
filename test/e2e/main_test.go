// Package e2e tests the built binary from outside, with real clients and a real API server.
package e2e

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
