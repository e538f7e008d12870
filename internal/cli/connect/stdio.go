package connect

import (
	"context"
	"io"
	"os"
)

// relayStdio joins standard input and output to the gateway, for an ssh that does the rest. SSH needs no half-close, so it
// returns when either side ends.
func relayStdio(ctx context.Context, g gateway) error {
	conn, err := g.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	ended := make(chan error, 2)
	relay := func(to io.Writer, from io.Reader) { // nothing can interrupt a read of standard input, which ends with the process
		_, err := io.Copy(to, from)
		ended <- err
	}
	go relay(conn, os.Stdin)
	go relay(os.Stdout, conn)
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return nil
	}
}
