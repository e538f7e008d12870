// Package bench measures the built binary against a real API server, a file for each subject.
// Run it with make bench. It reports figures and judges none.
package bench

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }
