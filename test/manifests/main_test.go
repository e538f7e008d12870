// Package manifests tests manifests/ and examples/ against a real API server.
package manifests

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
