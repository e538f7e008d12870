package audit

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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
