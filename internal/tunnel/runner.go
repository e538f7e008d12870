// Package tunnel runs rules. It imports nothing of Kubernetes.
package tunnel

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/rule"
)

// Config configures a Runner.
type Config struct {
	Audit *audit.Log
	Log   logr.Logger
	// ServeSSH runs a connection to one of the gateway's further SSH listeners.
	ServeSSH func(context.Context, net.Conn)
}

// A Wanted is a rule, and the ConfigMap that it comes from.
type Wanted struct {
	ConfigMap string
	Rule      rule.Rule
}

// A Runner keeps a set of rules running.
type Runner struct {
	conf Config
	wg   sync.WaitGroup

	mu      sync.Mutex // guards the fields below
	tunnels map[string]*tunnel
	closed  bool // to new streams
}

// New returns a Runner with no rules.
func New(conf Config) *Runner { return &Runner{conf: conf, tunnels: map[string]*tunnel{}} }

var errRemoved = errors.New("the rule was removed")

// Set starts the rules that are new and ends those that are gone, with their
// streams. It does not touch the others. Where rules want the same port, the
// running one keeps it, or else the first gets it.
func (r *Runner) Set(wanted []Wanted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	gone := maps.Clone(r.tunnels)
	var fresh []Wanted
	for _, w := range wanted {
		if id := w.Rule.String(); r.tunnels[id] != nil {
			delete(gone, id)
		} else {
			fresh = append(fresh, w)
		}
	}
	for id, t := range gone {
		t.stop(errRemoved)
		delete(r.tunnels, id)
	}
	for _, w := range fresh {
		if id := w.Rule.String(); r.tunnels[id] == nil && !r.closed {
			r.tunnels[id] = r.start(w)
		}
	}
}

// StopAccepting closes every listener for good. Streams that are open go on.
func (r *Runner) StopAccepting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for t := range maps.Values(r.tunnels) {
		t.stopAccepting()
	}
}

// Close ends every stream, and returns when all is cleaned up.
func (r *Runner) Close() {
	r.mu.Lock()
	r.closed = true
	tunnels := slices.Collect(maps.Values(r.tunnels))
	r.mu.Unlock()
	for _, t := range tunnels {
		t.stop(context.Canceled)
	}
	r.wg.Wait()
}
