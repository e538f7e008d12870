package audit

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type writes chan string

func (w writes) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func TestLinesThatCloselyFollowAnotherShareAWriteAndWaitOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, began := make(writes, 3), time.Now()
		w := batchWriter{out: out}
		for line := range strings.Lines("a\nb\nc\n") {
			w.write([]byte(line))
		}
		if first, second := <-out, <-out; first != "a\n" || second != "b\nc\n" || time.Since(began) > batchDelay {
			t.Errorf("got %q, and %q after %s", first, second, time.Since(began))
		}
	})
}
