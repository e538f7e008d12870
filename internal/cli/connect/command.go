package connect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/postern-dev/postern/internal/retry"
)

const (
	// A command may exit as soon as it has written to a connection, before that has even been accepted.
	acceptTime = 50 * time.Millisecond
	flushTime  = 10 * time.Second
)

// An ExitError is the status of a command that has failed, which has said why itself.
type ExitError int

func (e ExitError) Error() string { return fmt.Sprintf("the command exited with %d", int(e)) }

func findCommand(words []string) (err error) {
	if len(words) > 0 {
		_, err = exec.LookPath(words[0])
	}
	return err
}

// runCommand runs the command to its end, even if the forwards fail for good before that.
func (c *client) runCommand(ctx context.Context) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	command := exec.Command(c.Command[0], c.Command[1:]...) //nolint:gosec,noctx // the user names it, and only a signal ends it
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := command.Start(); err != nil {
		return err
	}
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	for failed := ctx.Done(); ; {
		select {
		case received := <-signals:
			if received != os.Interrupt || !hasTerminal() { // a terminal has sent its Ctrl-C to the command too
				_ = command.Process.Signal(received)
			}
		case <-failed:
			failed = nil
			c.ports.close()
			c.out.say("the forwards have ended: %v", context.Cause(ctx))
		case err := <-exited:
			c.flush(ctx, signals)
			return exitErrorOf(err)
		}
	}
}

// flush lets what the command has written reach its targets.
func (c *client) flush(ctx context.Context, signals <-chan os.Signal) {
	retry.Sleep(ctx, acceptTime)
	c.ports.close()
	flushed := make(chan struct{})
	c.watches.Go(func() {
		c.ports.connections.Wait()
		close(flushed)
	})
	select {
	case <-flushed:
	case <-signals:
	case <-time.After(flushTime):
		c.out.say("resetting the connections that are still open %s after the command", flushTime)
	}
}

// exitErrorOf reports a signal as a shell does.
func exitErrorOf(err error) error {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return err
	}
	const afterSignal = 128
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return ExitError(afterSignal + int(status.Signal()))
	}
	return ExitError(exit.ExitCode())
}
