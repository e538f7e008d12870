package listwatch

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Priority and Fairness asks a client to wait for up to 32 s.
const longestRetryAfter = 35 * time.Second

var (
	errRetryAfter = errors.New("it answered with Retry-After")
	errSlowAnswer = fmt.Errorf("its answer took more than %s", longestRetryAfter)
)

// request makes one call of a typed client. It fails with noAnswer unless the server starts to respond within the timeout. When
// the server throttles, client-go silently waits for Retry-After and repeats the request, which looks like a dead connection.
// request lets it wait, and then returns errRetryAfter instead of repeating.
//
// The call's context stays valid until release is called, because a watch needs it.
func request[T any](ctx context.Context, timeout time.Duration, noAnswer error, call func(context.Context) (T, error),
) (result T, release func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	var answered atomic.Bool
	deadline := time.AfterFunc(timeout, func() {
		if !answered.Load() {
			cancel(noAnswer)
		}
	})
	defer deadline.Stop()
	defer time.AfterFunc(timeout+longestRetryAfter, func() { cancel(errSlowAnswer) }).Stop()

	result, err = call(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotFirstResponseByte: func() { answered.Store(true) },
		GetConn: func(string) {
			if answered.Load() {
				cancel(errRetryAfter)
			}
		},
	}))
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return result, func() { cancel(nil) }, err
}

func isThrottled(err error) bool {
	return errors.Is(err, errRetryAfter) || apierrors.IsTooManyRequests(err)
}

// Explain wraps the error of a request with its cause: missing permissions, throttling, or a failing or unreachable server.
func Explain(verb, resource string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return fmt.Errorf("not allowed to %s %s (check the Role and its binding): %w", verb, resource, err)
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("not allowed to %s %s, as the API server rejects the credentials: %w", verb, resource, err)
	case isThrottled(err):
		return fmt.Errorf("the API server is throttling requests to %s %s: %w", verb, resource, err)
	case isFromServer(err):
		return fmt.Errorf("the API server failed to %s %s: %w", verb, resource, err)
	default:
		return fmt.Errorf("cannot reach the API server to %s %s: %w", verb, resource, err)
	}
}

func isFromServer(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) || errors.Is(err, errSlowAnswer)
}
