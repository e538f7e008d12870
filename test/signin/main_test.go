// Package signin tests signing in with OpenID Connect from outside: the built binary, with a real provider, browser and API server.
package signin

import (
	"flag"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so run more in parallel than there are cores. A -parallel flag overrides this.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	testbed.Main(m)
}
