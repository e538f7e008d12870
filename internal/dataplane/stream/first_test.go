package stream_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

type resetCounter struct {
	stream.Conn
	resets *int
}

func (c resetCounter) Reset() { *c.resets++ }

func TestFirstTakesTheFirstAttemptThatConnects(t *testing.T) {
	for _, c := range []struct {
		attempts []string
		want     string
	}{
		{[]string{"connects", "connects"}, "attempt 0 after 0s, 0 reset: <nil>"},
		{[]string{"fails", "connects"}, "attempt 1 after 0s, 0 reset: <nil>"},
		{[]string{"hangs", "hangs", "connects"}, "attempt 2 after 600ms, 0 reset: <nil>"},
		{[]string{"connects too late", "connects"}, "attempt 1 after 300ms, 1 reset: <nil>"},
		{[]string{"fails", "fails otherwise"}, "attempt 0 after 0s, 0 reset: fails"},
		{nil, "attempt 0 after 0s, 0 reset: there is no address to connect to"},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, resets := time.Now(), 0
			_, attempt, err := stream.First(t.Context(), len(c.attempts), func(ctx context.Context, attempt int) (resetCounter, error) {
				conn := resetCounter{resets: &resets}
				switch c.attempts[attempt] {
				case "connects":
					return conn, nil
				case "connects too late":
					<-ctx.Done()
					return conn, nil
				case "hangs":
					<-ctx.Done()
				}
				return conn, errors.New(c.attempts[attempt])
			})
			if got := fmt.Sprintf("attempt %d after %s, %d reset: %v", attempt, time.Since(began), resets, err); got != c.want {
				t.Errorf("%q: got %s, want %s", c.attempts, got, c.want)
			}
		})
	}
}
