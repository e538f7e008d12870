package soak

import (
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// A fault breaks something, repairs it, and returns only after it has verified that the fault took effect.
type fault struct {
	name    string
	inflict func(*site, chance)
}

// chance is what the seed decides about one fault.
type chance struct {
	replica *replica
	length  time.Duration
	// long lets a fault outlast the gateway's own timeouts, which takes too long for the first round:
	// connections that a black hole caught stay open, and throttling goes on until the watches are renewed.
	long bool
}

var killReplica = fault{"a replica is killed", func(s *site, c chance) {
	waitBroken := s.expectBroken(c.replica.direct, c.replica.imported, c.replica.exported)
	c.replica.Restart()
	waitBroken()
}}

var faults = []fault{
	{"the API server restarts", func(s *site, c chance) {
		before := c.replica.api.Accepted()
		s.ns.Cluster.StopAPIServer()
		s.ns.Cluster.StartAPIServer(s.t)
		s.waitRedialled(c.replica.api, before)
	}},
	{"the API server is cut off", func(s *site, c chance) { s.interrupt(c, (*testbed.Relay).Cut, c.replica.api) }},
	{"the API server is black-holed", func(s *site, c chance) { s.interrupt(c, (*testbed.Relay).BlackHole, c.replica.api) }},
	{"the API server throttles", throttleAPIServer},
	{"etcd is restored from an older backup", restoreEtcd},
	{"the log is blocked", blockLog},
	{"a user exceeds the limits on counts", exceedCounts},
	{"a user exceeds the buffer", exceedBuffer},
	{"a user exceeds the memory limit", exceedMemory},
	{"the links are reset", func(s *site, c chance) { s.interruptLinks(c, (*testbed.Relay).Cut) }},
	{"the links are black-holed", func(s *site, c chance) { s.interruptLinks(c, (*testbed.Relay).BlackHole) }},
	{"the peer freezes", func(s *site, c chance) {
		s.peer.Signal(syscall.SIGSTOP)
		defer s.peer.Signal(syscall.SIGCONT)
		testbed.Eventually(s.t, "the peer stays silent", func() bool {
			client := &http.Client{Timeout: c.length, Transport: &http.Transport{DisableKeepAlives: true}}
			response, err := testbed.Request(client, http.MethodGet, "http://"+s.peer.AdminAddr+"/healthz")
			if err == nil {
				response.Body.Close()
			}
			return err != nil
		})
	}},
}

func (s *site) interruptLinks(c chance, breakNetwork func(*testbed.Relay)) {
	var links []*testbed.Relay
	var routes []*route
	for _, r := range s.replicas {
		links, routes = append(links, r.link), append(routes, r.imported, r.exported)
	}
	waitBroken := s.expectBroken(routes...)
	s.interrupt(c, breakNetwork, links...)
	waitBroken()
}

func (s *site) interrupt(c chance, breakNetwork func(*testbed.Relay), networks ...*testbed.Relay) {
	before := map[*testbed.Relay]int{}
	for _, network := range networks {
		before[network] = network.Accepted()
		breakNetwork(network)
	}
	time.Sleep(c.length) // the length of the fault, not a wait for anything
	for _, network := range networks {
		if !c.long {
			network.Cut()
		}
		network.Restore()
	}
	for _, network := range networks {
		s.waitRedialled(network, before[network])
	}
}

func (s *site) waitRedialled(network *testbed.Relay, before int) {
	testbed.Within(s.t, recoveryPatience, "the gateway connects anew", func() bool { return network.Accepted() > before })
}

func (s *site) expectBroken(routes ...*route) (wait func()) {
	counters := map[string]*atomic.Int64{}
	for _, route := range routes {
		counters[route.name+" loses a stream"] = &route.broken
	}
	return s.expectRise(counters)
}
