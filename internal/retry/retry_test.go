package retry

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestABackoffDoublesWithJitterAndStaysUnderTwoSeconds(t *testing.T) {
	var backoff Backoff
	for _, ms := range []int{50, 100, 200, 400, 800, 1500, 1500} {
		longest := time.Duration(ms) * time.Millisecond
		if got := backoff.Next(); got < longest/2 || got >= longest {
			t.Errorf("got %s, want from %s to %s", got, longest/2, longest)
		}
	}
}

func TestSleepEndsEarlyWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		began := time.Now()
		first, second := Sleep(ctx, 2*time.Second), Sleep(ctx, 2*time.Second)
		if !first || second || time.Since(began) != 3*time.Second {
			t.Errorf("got %t and %t after %s", first, second, time.Since(began))
		}
	})
}

func TestALogLimiterAllowsAFewDifferentErrorsAndThenOneEveryThirtySeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter LogLimiter
		assertAllowed := func(texts, want string) {
			t.Helper()
			var got string
			for text := range strings.SplitSeq(texts, "") {
				if limiter.Allow(errors.New(text)) {
					got += text
				}
			}
			if got != want {
				t.Errorf("of %s it allowed %q, want %q", texts, got, want)
			}
		}
		assertAllowed("aabbcdef", "abcd")
		time.Sleep(29 * time.Second)
		assertAllowed("g", "")
		time.Sleep(time.Second)
		assertAllowed("de", "d")
	})
}
