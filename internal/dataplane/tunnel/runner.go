// Package tunnel runs rules. It imports nothing of Kubernetes.
package tunnel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/peering"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/dataplane/sshwire"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// Config configures a Runner.
type Config struct {
	ClientKeys  []ssh.Signer
	Audit       *audit.Log
	Log         logr.Logger
	Links       sshwire.Options
	Limits      quota.Limits
	Descriptors *quota.Descriptors
	// Sites carries the rules that name a Peer.
	Sites *peering.Hub
	// CheckMemory returns an error if a rule with this many streams may not start another now.
	CheckMemory func(streams int64) error
	// ServeSSH runs a connection to one of the gateway's additional SSH listeners.
	ServeSSH func(context.Context, net.Conn)
	// Refuse returns an error while no new stream may start.
	Refuse func() error
	// Changed is called when Status may have changed. It must not block.
	Changed func()
}

// A Wanted is a rule, and the ConfigMap that it comes from.
type Wanted struct {
	ConfigMap string
	Rule      rule.Rule
	// Link is the ID of the link that the ConfigMap belongs to, or "".
	Link string
	// Peer, if set, is the site that dials the rule's target. The rule then has no hops.
	Peer string
}

// A Runner keeps a set of rules running.
type Runner struct {
	conf  Config
	links *sshclient.Pool
	loops loopDetector
	wg    sync.WaitGroup

	mu      sync.Mutex         // guards the fields below
	tunnels map[string]*tunnel // by the rule's ID
	closed  bool               // no new rule is started
}

// New returns a Runner with no rules.
func New(conf Config) *Runner {
	conf.Limits = conf.Limits.OrDefaults()
	links := sshclient.NewPool(sshclient.Config{
		ClientKeys: conf.ClientKeys, Log: conf.Log, Links: conf.Links, MaxIncomingStreams: conf.Limits.Streams, Changed: conf.Changed,
	})
	return &Runner{conf: conf, links: links, loops: loopDetector{dialled: map[stream.ConnID]passage{}}, tunnels: map[string]*tunnel{}}
}

var (
	errRemoved  = errors.New("the rule was removed")
	errUnpinned = errors.New("the peer's host key is no longer pinned")
	errClosed   = errors.New("the gateway is shutting down")
)

// Set starts the rules that are new and ends those that are gone, with their
// streams. It does not touch the others, nor one whose new pins still match. Where
// rules want the same port, the running one keeps it, or else the first gets it.
func (r *Runner) Set(wanted []Wanted) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.conf.Changed()
	old := r.tunnels
	r.tunnels = make(map[string]*tunnel, len(wanted))
	var fresh []*tunnel
	ids, links := make([]string, len(wanted)), map[string][]string{} // equal rules of several links run as one
	for i, w := range wanted {
		ids[i] = w.Rule.ID() + w.Peer
		if w.Link != "" && !slices.Contains(links[ids[i]], w.Link) {
			links[ids[i]] = append(links[ids[i]], w.Link)
		}
	}
	for i, w := range wanted {
		id, links := ids[i], links[ids[i]]
		if w.Rule.Bind.Local() == nil { // the peer is told of the links only when it is asked to listen
			id += fmt.Sprint(links)
		}
		switch running := old[id]; {
		case r.tunnels[id] != nil:
		case running != nil && running.update(w, links):
			r.tunnels[id] = running
			delete(old, id)
		case !r.closed:
			// Made before the old ones end, so that a link which both use stays up.
			r.tunnels[id] = r.newTunnel(w, links)
			fresh = append(fresh, r.tunnels[id])
		}
	}
	for id, t := range old {
		if r.tunnels[id] != nil {
			t.stop(errUnpinned)
		} else {
			t.stop(errRemoved)
		}
	}
	for _, t := range fresh {
		t.bind()
	}
}

// Leave tells peers to prefer another replica. Call it once.
func (r *Runner) Leave() { r.links.Leave() }

// StopAccepting closes every listener permanently. Open streams continue.
func (r *Runner) StopAccepting() {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.conf.Changed()
	r.closed = true
	for _, t := range r.tunnels {
		t.stopAccepting()
	}
}

// Close ends every stream and link, and returns when all goroutines have ended.
func (r *Runner) Close() {
	r.mu.Lock()
	for _, t := range r.tunnels {
		t.stop(errClosed)
	}
	r.closed, r.tunnels = true, nil
	r.mu.Unlock()
	r.wg.Wait()
	r.links.Wait()
}

// A Status describes the running rules.
type Status struct {
	Ports []uint16 // the local ports that they serve
	// LeavingPorts are served too, but their peers may be moving to another replica.
	LeavingPorts []uint16
	// PortLinks has the local ports that the rule of a link asks for, each with the links whose rule has it.
	PortLinks map[uint16][]string
	Links     []sshclient.Status
	Failures  []configmap.Problem
}

// Status returns the current Status.
func (r *Runner) Status() Status {
	r.mu.Lock()
	tunnels := slices.Collect(maps.Values(r.tunnels))
	r.mu.Unlock()
	status := Status{Links: r.links.Status(), PortLinks: map[uint16][]string{}}
	for _, t := range tunnels {
		t.addPortLinks(status.PortLinks)
		ports, failures := t.status()
		switch t.reach() {
		case peering.Reachable:
			status.Ports = append(status.Ports, ports...)
		case peering.LastResort:
			status.LeavingPorts = append(status.LeavingPorts, ports...)
		case peering.Unreachable:
		}
		status.Failures = append(status.Failures, failures...)
	}
	slices.SortFunc(status.Failures, configmap.CompareProblems)
	return status
}
