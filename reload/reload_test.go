package reload_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/postern-dev/postern/reload"
)

func TestTheLoopRunsAtOnceAndCoalescesWhatArrivesMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loop, runs, finish := reload.NewLoop(), 0, make(chan struct{})
		go loop.Run(t.Context(), func() { runs++; <-finish })
		loop.Kick()
		if synctest.Wait(); runs != 1 {
			t.Fatalf("%d runs with no time passed, want 1", runs)
		}
		for range 100 {
			loop.Kick()
		}
		close(finish)
		if synctest.Wait(); runs != 2 {
			t.Errorf("%d runs, want 2", runs)
		}
	})
}

func TestMergeCompactsSortsAndDropsDuplicates(t *testing.T) {
	merged, err := reload.Merge([]json.RawMessage{[]byte(`{ "b": 1 }`), []byte(`{"a":1}`)}, []json.RawMessage{[]byte(`{"b":1}`)})
	if got, want := fmt.Sprintf("%s", merged), `[{"a":1} {"b":1}]`; got != want || err != nil {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := reload.Merge([]json.RawMessage{[]byte(`{`)}); err == nil {
		t.Error("a fragment that is not JSON was merged")
	}
}
