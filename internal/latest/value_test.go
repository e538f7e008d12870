package latest_test

import (
	"testing"

	"github.com/postern-dev/postern/internal/latest"
)

type counter int

func (c *counter) Kick() { *c++ }

func TestOnlyADifferentValueWakesTheLoops(t *testing.T) {
	var value latest.Value[[]int]
	var kicks counter
	value.Wake(&kicks)
	for _, set := range [][]int{{1}, {1}, {2}} {
		value.Set(set)
	}
	if kicks != 2 || value.Get()[0] != 2 {
		t.Errorf("got %d kicks and %v, want 2 and [2]", kicks, value.Get())
	}
}
