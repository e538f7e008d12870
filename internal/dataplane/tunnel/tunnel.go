package tunnel

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/dataplane/peering"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/sshclient"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/retry"
)

// A tunnel is one running rule.
type tunnel struct {
	runner *Runner
	rule   rule.Rule // its pins may be out of date: paths has the current ones
	peer   string

	open             *quota.Quota // streams
	descriptors      *quota.Share
	socketsPerStream int64

	streams      context.Context
	endStreams   context.CancelCauseFunc
	accepting    context.Context // ends before streams does, or with it
	endAccepting context.CancelFunc

	mu        sync.Mutex // guards the fields below, and orders binding with stopping
	configMap string
	links     []string // the IDs of those that have this rule
	pinned    []rule.Route
	paths     []sshclient.Path // one for each of rule.Routes
	repinned  chan struct{}    // closed and replaced when paths is
	listeners map[address.Address]net.Listener
	upstreams []*upstream
	turn      int
	failures  map[job]*failure
}

// A job is a part of a tunnel that can fail by itself: listening on one address
// over one route, or (the zero job) dialling.
type job struct {
	on    address.Address
	route int
}

type failure struct {
	err error
	retry.LogLimiter
}

func (r *Runner) newTunnel(w Wanted, links []string) *tunnel {
	t := &tunnel{
		runner: r, rule: w.Rule, peer: w.Peer, configMap: w.ConfigMap, links: links, pinned: w.Rule.Routes(), repinned: make(chan struct{}),
		listeners: map[address.Address]net.Listener{}, failures: map[job]*failure{},
	}
	t.open = quota.New("the rule", quota.RuleStreams, r.conf.Limits.RuleStreams)
	t.descriptors, t.socketsPerStream = r.conf.Descriptors.Share("the rule"), socketsPerStream(w.Rule)
	if w.Peer != "" {
		t.socketsPerStream--
	}
	t.streams, t.endStreams = context.WithCancelCause(context.Background())
	t.accepting, t.endAccepting = context.WithCancel(t.streams)
	for _, route := range t.pinned {
		t.paths = append(t.paths, r.links.Open(route))
	}
	for _, target := range w.Rule.Proxy.Addresses {
		for i := range w.Rule.Proxy.Routes {
			t.upstreams = append(t.upstreams, &upstream{target: target, route: len(w.Rule.Bind.Routes) + i})
		}
	}
	return t
}

// socketsPerStream counts the ends of a rule that may need a socket of their own, as they are not carried by a link.
func socketsPerStream(r rule.Rule) (count int64) {
	unlinked := func(route rule.Route) bool {
		linked, _ := route.CutAfterSSH()
		return len(linked) == 0
	}
	for _, end := range []rule.End{r.Bind, r.Proxy} {
		if slices.ContainsFunc(end.Routes, unlinked) {
			count++
		}
	}
	return count
}

// update applies a rule that differs only in its pins. It reports false if
// they reject a link that is in use.
func (t *tunnel) update(w Wanted, links []string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.configMap, t.links = w.ConfigMap, links
	routes := w.Rule.Routes()
	if slices.EqualFunc(routes, t.pinned, rule.Route.SamePins) {
		return true
	}
	for i, route := range routes {
		if !t.paths[i].TrustedBy(route) {
			return false
		}
	}
	for i, route := range routes {
		t.paths[i] = t.paths[i].Repin(route)
	}
	close(t.repinned)
	t.pinned, t.repinned = routes, make(chan struct{})
	return true
}

func (t *tunnel) stopAccepting() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endAccepting()
	for _, listener := range t.listeners {
		_ = listener.Close()
	}
	clear(t.listeners)
}

// stop never blocks, even on a link that is stuck. Call it once.
func (t *tunnel) stop(cause error) {
	t.endStreams(cause)
	t.stopAccepting()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, path := range t.paths {
		path.Close()
	}
}

// record records the result of a job, and logs it if it has changed.
func (t *tunnel) record(j job, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	was := t.failures[j]
	if t.accepting.Err() != nil || err == nil && was == nil {
		return
	}
	log := t.runner.conf.Log.WithValues("configMap", t.configMap, "rule", t.rule.String())
	if err == nil {
		delete(t.failures, j)
		log.Info("the rule works again")
		t.runner.conf.Changed()
		return
	}
	if was == nil {
		was = &failure{}
		t.failures[j] = was
	}
	if was.Allow(err) {
		was.err = err
		log.Error(err, "the rule fails, and will keep trying")
		t.runner.conf.Changed()
	}
}

func (t *tunnel) addPortLinks(portLinks map[uint16][]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, on := range t.rule.Bind.Local() {
		if t.links == nil || !on.OpenToOthers() {
			continue
		}
		holders := append([]string{}, portLinks[on.Port]...)
		if t.listeners[on] != nil {
			holders = append(holders, t.links...)
		}
		portLinks[on.Port] = holders
	}
}

func (t *tunnel) reach() peering.Reach {
	if t.peer == "" {
		return peering.Reachable
	}
	return t.runner.conf.Sites.Reach(t.peer)
}

// status returns the ports that other machines can use now, and what is wrong.
func (t *tunnel) status() (ports []uint16, failures []configmap.Problem) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fail := func(err error) {
		cause := fmt.Sprintf("%s: %v", t.rule.Bind, err)
		failures = append(failures, configmap.Problem{ConfigMap: t.configMap, Place: configmap.Place{Key: rule.TunnelKey}, Cause: cause})
	}
	usable := t.rule.ServeSSH
	for i, path := range t.paths {
		state := path.State()
		usable = usable || i >= len(t.rule.Bind.Routes) && state.Usable
		if state.Err != nil {
			fail(state.Err)
		}
	}
	if len(failures) == 0 { // a link that is down explains the rest
		for _, failure := range t.failures {
			fail(failure.err)
		}
	}
	for on := range t.listeners {
		if usable && on.OpenToOthers() {
			ports = append(ports, on.Port)
		}
	}
	return ports, failures
}
