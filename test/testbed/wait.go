package testbed

import (
	"testing"
	"time"
)

// Patience bounds every wait. It is there to end a hung test, not to judge speed.
const Patience = 30 * time.Second

// Eventually waits until condition holds. what completes "waiting until ...".
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	Within(t, Patience, what, condition)
}

// Within is Eventually for a condition that has a time limit of its own.
func Within(t testing.TB, limit time.Duration, what string, condition func() bool) {
	t.Helper()
	if !poll(limit, condition) {
		t.Fatalf("gave up after %s waiting until %s", limit, what)
	}
}

// Retry is Eventually for an attempt that yields a value, or an error worth showing.
func Retry[T any](t testing.TB, what string, attempt func() (T, error)) T {
	t.Helper()
	var value T
	var err error
	succeeded := poll(Patience, func() bool {
		value, err = attempt()
		return err == nil
	})
	if !succeeded {
		t.Fatalf("gave up after %s waiting until %s: %v", Patience, what, err)
	}
	return value
}

func poll(limit time.Duration, condition func() bool) bool {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(pause)
	}
	return true
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
