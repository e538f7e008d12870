package stream_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

func TestStreamIsResetEvenIfItsLinkEndedCleanly(t *testing.T) {
	client, front := connect(t, loopback)
	back, target := connect(t, loopback)
	ctx, end := context.WithCancelCause(t.Context())
	end(fmt.Errorf("the link was lost: %w", io.EOF))
	if stream.Join(ctx, front, back, &meter{}) == nil {
		t.Error("Join reports a clean end")
	}
	for _, socket := range []stream.Socket{client, target} {
		if _, err := io.ReadAll(socket); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the stream ended with %v, want a reset", err)
		}
	}
}
