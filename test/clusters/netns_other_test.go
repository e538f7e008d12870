//go:build !linux

package clusters

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

type netns struct{}

func newNetns(t *testing.T) netns {
	t.Helper()
	testbed.Skip(t, "network namespaces need Linux")
	return netns{}
}

func (netns) path() string  { panic("no test gets this far") }
func (netns) inside(func()) { panic("no test gets this far") }
