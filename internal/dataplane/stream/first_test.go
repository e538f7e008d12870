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

func TestFirstTakesTheFirstWayThatConnects(t *testing.T) {
	for _, c := range []struct {
		ways []string
		want string
	}{
		{[]string{"connects", "connects"}, "way 0 after 0s, 0 reset: <nil>"},
		{[]string{"fails", "connects"}, "way 1 after 0s, 0 reset: <nil>"},
		{[]string{"hangs", "hangs", "connects"}, "way 2 after 600ms, 0 reset: <nil>"},
		{[]string{"connects too late", "connects"}, "way 1 after 300ms, 1 reset: <nil>"},
		{[]string{"fails", "fails otherwise"}, "way 0 after 0s, 0 reset: fails"},
		{nil, "way 0 after 0s, 0 reset: there is no way to connect"},
	} {
		synctest.Test(t, func(t *testing.T) {
			began, resets := time.Now(), 0
			_, way, err := stream.First(t.Context(), len(c.ways), func(ctx context.Context, way int) (resetCounter, error) {
				conn := resetCounter{resets: &resets}
				switch c.ways[way] {
				case "connects":
					return conn, nil
				case "connects too late":
					<-ctx.Done()
					return conn, nil
				case "hangs":
					<-ctx.Done()
				}
				return conn, errors.New(c.ways[way])
			})
			if got := fmt.Sprintf("way %d after %s, %d reset: %v", way, time.Since(began), resets, err); got != c.want {
				t.Errorf("%q: got %s, want %s", c.ways, got, c.want)
			}
		})
	}
}
