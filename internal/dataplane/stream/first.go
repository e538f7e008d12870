package stream

import (
	"context"
	"errors"
	"sync"
	"time"
)

// If an attempt has not finished after this long, the next one starts in parallel.
const headStart = 300 * time.Millisecond

// First makes attempts 0 to n-1 in turn, and returns the first to connect. An attempt that
// hangs delays the next only briefly. dial must return soon after its context
// ends, and its connection must outlive that context.
func First[C Conn](ctx context.Context, n int, dial func(ctx context.Context, i int) (C, error)) (conn C, winner int, err error) {
	if n == 1 {
		conn, err = dial(ctx, 0)
		return conn, 0, err
	}
	type result struct {
		conn  C
		index int
		err   error
	}
	ctx, cancel := context.WithCancel(ctx)
	results := make(chan result, n)
	var wg sync.WaitGroup
	defer func() {
		cancel()
		wg.Wait()
		for range len(results) {
			if late := <-results; late.err == nil {
				late.conn.Reset()
			}
		}
	}()

	var errs []error
	for started := 0; len(errs) < n; {
		var startNext <-chan time.Time
		if next := started; next < n {
			wg.Go(func() {
				conn, err := dial(ctx, next)
				results <- result{conn, next, err}
			})
			started++
			startNext = time.After(headStart)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, r.index, nil
			}
			errs = append(errs, r.err)
		case <-startNext:
		}
	}
	if n == 0 {
		return conn, 0, errors.New("there is no address to connect to")
	}
	return conn, 0, errs[0]
}

// Prefer returns a copy with the good items at the front, and otherwise keeps their order.
func Prefer[T any](items []T, good func(T) bool) []T {
	var front, back []T
	for _, item := range items {
		if good(item) {
			front = append(front, item)
		} else {
			back = append(back, item)
		}
	}
	return append(front, back...)
}
