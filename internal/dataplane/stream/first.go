package stream

import (
	"context"
	"errors"
	"sync"
	"time"
)

// An attempt that has not answered after this long gets company.
const headStart = 300 * time.Millisecond

// First tries ways 0 to n-1 in turn, and returns the first to connect. A way that
// hangs delays the next only briefly. dial must return soon after its context
// ends, and its connection must outlive that context.
func First[C Conn](ctx context.Context, n int, dial func(ctx context.Context, way int) (C, error)) (conn C, way int, err error) {
	if n == 1 {
		conn, err = dial(ctx, 0)
		return conn, 0, err
	}
	type result struct {
		conn C
		way  int
		err  error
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

	var failures []error
	for started := 0; len(failures) < n; {
		var impatient <-chan time.Time
		if next := started; next < n {
			wg.Go(func() {
				conn, err := dial(ctx, next)
				results <- result{conn, next, err}
			})
			started++
			impatient = time.After(headStart)
		}
		select {
		case r := <-results:
			if r.err == nil {
				return r.conn, r.way, nil
			}
			failures = append(failures, r.err)
		case <-impatient:
		}
	}
	if n == 0 {
		return conn, 0, errors.New("there is no way to connect")
	}
	return conn, 0, failures[0]
}

// Prefer moves the good ways to the front, and otherwise keeps their order.
func Prefer[W any](ways []W, good func(W) bool) []W {
	var front, back []W
	for _, way := range ways {
		if good(way) {
			front = append(front, way)
		} else {
			back = append(back, way)
		}
	}
	return append(front, back...)
}
