package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

type slowOutput struct{}

func (slowOutput) Write(p []byte) (int, error) {
	time.Sleep(time.Second)
	return io.Discard.Write(p)
}

func TestASlowOutputRefusesOnlyOnceAdmissionsOutrunIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, subject := New(slowOutput{}, sessions.NewList()), Subject{Target: strings.Repeat("a", 1000)}
		for range capacity / 1000 {
			l.Deny(subject, "no grant")
		}
		if err := l.Err(); err != nil {
			t.Errorf("denials alone cause %v", err)
		}
		for range admissionCapacity / 1000 {
			l.Begin(t.Context(), sessions.Stream, subject).End(nil)
		}
		if err := l.Err(); !errors.Is(err, errSlowOutput) {
			t.Errorf("got %v", err)
		}
		time.Sleep(time.Hour)
		if err := l.Err(); err != nil {
			t.Errorf("after catching up: %v", err)
		}
	})
}

func TestLinesAreNumberedFromStartToStopAndAnIdleLogSaysThatItIsAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		l := New(&out, sessions.NewList())
		l.SetProcess("pod", "one")
		ctx, cancel := context.WithTimeout(t.Context(), 2*format.AliveInterval+time.Minute)
		defer cancel()
		l.start()
		synctest.Wait()
		l.Deny(Subject{Key: strings.Repeat("a", refusalCapacity)}, "it is dropped, and takes no number")
		l.Run(ctx, logr.Discard())
		l.Close()
		var got []string
		for text := range strings.Lines(out.String()) {
			var line format.Line
			if err := json.Unmarshal([]byte(text), &line); err != nil || line.Replica != "pod" || line.Instance != "one" {
				t.Fatalf("%s: %v", text, err)
			}
			got = append(got, fmt.Sprint(line.Seq, " ", line.Event))
		}
		if want := "1 start, 2 alive, 3 dropped, 4 alive, 5 stop"; strings.Join(got, ", ") != want {
			t.Errorf("got %q", got)
		}
	})
}
