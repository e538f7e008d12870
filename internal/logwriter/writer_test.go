package logwriter

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

type writes chan string

func (w writes) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

func writeLines(w *Writer, text string) {
	for line := range strings.Lines(text) {
		_, _ = w.Write([]byte(line))
	}
}

func TestLinesThatArriveDuringAWriteFollowItWithoutDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, began := make(writes), time.Now()
		w := New(Config{Out: out, Capacity: 100})
		defer w.Close()
		writeLines(w, "a\nb\nc\n")
		if first, second := <-out, <-out; first != "a\n" || second != "b\nc\n" || time.Since(began) > 0 {
			t.Errorf("got %q, and %q after %s", first, second, time.Since(began))
		}
	})
}

func TestABlockedOutputDropsWhatDoesNotFitAndSaysHowMuchLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, counted := make(writes), 0
		var w *Writer
		w = New(Config{Out: out, Capacity: 10, Dropped: func() { counted++ }, CaughtUp: func(n int) { _, _ = fmt.Fprintln(w, "lost", n) }})
		defer w.Close()
		writeLines(w, "a\nb\n")
		w.WriteWithin(4, []byte("x\n"))
		writeLines(w, "c\nd\ne\nf\n")
		if queued, err := w.Status(); queued != 10 || err != nil || counted != 2 {
			t.Errorf("at first %d bytes are queued, %d lines dropped, and the error is %v", queued, counted, err)
		}
		time.Sleep(blockedAfter + time.Millisecond)
		if _, err := w.Status(); !errors.Is(err, errBlocked) {
			t.Errorf("the error is %v", err)
		}
		if got := <-out + <-out + <-out; got != "a\nb\nc\nd\ne\nlost 2\n" {
			t.Errorf("got %q", got)
		}
		synctest.Wait()
		if queued, err := w.Status(); queued != 0 || err != nil {
			t.Errorf("in the end %d bytes are queued, and the error is %v", queued, err)
		}
	})
}

// A disk takes as many bytes as it has room for.
type disk struct {
	room atomic.Int64
	mu   sync.Mutex
	text strings.Builder
}

func (d *disk) Write(p []byte) (int, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	n, _ := d.text.Write(p[:min(len(p), int(d.room.Load())-d.text.Len())])
	if n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestAFailedWriteContinuesFromTheByteAtWhichItFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := &disk{}
		out.room.Store(7)
		w := New(Config{Out: out, Capacity: 1 << 20})
		want := strings.Repeat("a line\r\n", batchSize)
		writeLines(w, want)
		time.Sleep(time.Minute)
		if _, err := w.Status(); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("the error is %v", err)
		}
		out.room.Store(1 << 20)
		time.Sleep(2 * retryDelay)
		w.Close()
		if _, err := w.Status(); err != nil || out.text.String() != want {
			t.Errorf("got %d of %d bytes, and the error %v", out.text.Len(), len(want), err)
		}
	})
}

func TestCloseGivesUpOnABlockedOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, began := make(writes), time.Now()
		w := New(Config{Out: out, Capacity: 100})
		writeLines(w, "a\nb\n")
		w.Close()
		if time.Since(began) > closeTimeout {
			t.Errorf("Close took %s", time.Since(began))
		}
		<-out // the goroutine must now end without another write
		time.Sleep(time.Second)
	})
}
