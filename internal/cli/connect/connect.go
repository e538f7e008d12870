// Package connect is postern connect, a client that keeps local ports forwarded through a gateway. Package sshclient keeps the link up;
// this one supplies the user's keys and known hosts, signs in, and serves the ports. It imports nothing of Kubernetes.
package connect

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/retry"
)

// Options are the command's arguments.
type Options struct {
	Gateway string
	// Targets are each [LOCALPORT:]TARGET. Without any, all that the user may reach is forwarded.
	Targets []string
	// Command, if there is one, runs once the forwards are up, and they end with it.
	Command []string

	KeyFiles   []string
	KnownHosts string
	TokenFile  string
	SOCKSPort  uint16
	Stdio      bool
}

// A client is one run of the command.
type client struct {
	Options
	gateway gateway
	out     *output
	path    sshclient.Path
	ports   *ports
	token   *token // nil without TokenFile

	fail    context.CancelCauseFunc // ends the run
	started chan struct{}           // closed once the first link is up and its ports are open
	guest   atomic.Pointer[sshclient.Link]
	watches sync.WaitGroup

	// Only connect uses these, and its calls never overlap.
	user          string
	keys          *keyring
	hostKeys      *hostKeys
	failing       retry.LogLimiter
	refusedSince  time.Time
	browserOpened bool
}

// Run forwards until ctx or the command ends. A command that fails gives an ExitError.
func (o Options) Run(ctx context.Context) error {
	gateway, err := parseGateway(o.Gateway)
	if err != nil {
		return err
	}
	if o.Stdio {
		if len(o.Targets)+len(o.Command)+len(o.KeyFiles) > 0 || o.KnownHosts+o.TokenFile != "" || o.SOCKSPort != 0 {
			return errors.New("--stdio takes only the gateway: ssh does the rest, so give the keys and forwards to ssh")
		}
		return relayStdio(ctx, gateway)
	}
	c := &client{Options: o, gateway: gateway, out: &output{table: os.Stdout, messages: os.Stderr}, started: make(chan struct{})}
	if len(o.Command) > 0 {
		c.out.table = os.Stderr
	}
	if err := c.load(ctx); err != nil {
		return err
	}
	return c.run(ctx)
}

// load checks the arguments and reads the files, before anything is sent.
func (c *client) load(ctx context.Context) (err error) {
	c.user = cmp.Or(c.gateway.user, me)
	if c.ports, err = newPorts(c.Options, c.out); err != nil {
		return err
	}
	if err := findCommand(c.Command); err != nil {
		return err
	}
	if c.token, err = readToken(c.TokenFile); err != nil {
		return err
	}
	if c.hostKeys, err = newHostKeys(c.KnownHosts, c.gateway.address); err != nil {
		return err
	}
	c.keys, err = loadKeys(ctx, c.KeyFiles, c.out)
	return err
}

func (c *client) run(interrupted context.Context) error {
	// A command may handle an interrupt and go on, so the forwards have a context of their own.
	ctx, end := context.WithCancelCause(context.WithoutCancel(interrupted))
	c.fail = end
	c.ports.serve = func(conn localConn) { c.serve(ctx, conn) }
	pathSet := make(chan struct{}) // the first attempt starts within Open, and opens ports that use the path
	connect := func(ctx context.Context, handshake sshclient.Handshake) (*sshclient.Link, error) {
		<-pathSet
		return c.connect(ctx, handshake)
	}
	pool := sshclient.NewPool(sshclient.Config{
		Connect: connect, Links: sshwire.Options{Connect: true}, Log: logr.Discard(), Changed: func() {},
	})
	c.path = pool.Open(rule.Route{{Scheme: rule.SSH, Address: c.gateway.address}})
	close(pathSet)
	var background sync.WaitGroup
	defer func() {
		end(nil)
		c.ports.close()
		c.path.Close()
		c.ports.connections.Wait()
		background.Wait()
		pool.Wait()
		c.watches.Wait()
	}()

	select {
	case <-c.started:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-interrupted.Done():
		return errors.New("interrupted before the forwards were up")
	}
	background.Go(func() { c.probeAfterChanges(ctx) })
	background.Go(func() { c.ports.retryTaken(ctx) })
	background.Go(func() { c.renewSignIn(ctx) })
	if len(c.Command) > 0 {
		return c.runCommand(ctx)
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-interrupted.Done():
		return nil
	}
}

func (c *client) hasStarted() bool {
	select {
	case <-c.started:
		return true
	default:
		return false
	}
}
