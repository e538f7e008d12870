package clusters

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// The gateways' ports for the two imports.
const dbPort, apiPort = 10001, 10002

// pair is two linked clusters. East has a public address. West is behind NAT, so it makes the link.
// Each imports the other's backend.
type pair struct {
	t          *testing.T
	east, west *side
	// db is the address in west of east's backend, and api that in east of west's.
	db, api string
}

// newPair starts as many replicas on each side, links them, and waits until both imports work.
func newPair(t *testing.T, replicas int) *pair {
	t.Helper()
	public, hidden := newNodes(t)
	p := &pair{
		t:    t,
		east: newSide(t, testbed.SharedCluster(t), public, "node-port"),
		west: newSide(t, testbed.SecondCluster(t), hidden),
	}
	for range replicas {
		p.east.addReplica()
		p.west.addReplica()
	}
	p.east.ns.Apply(t,
		testbed.Allows("west-db", "west: {dial: [%s]}", p.east.backend.Addr),
		testbed.Allows("west-api", "west: {listen: [':%d']}", apiPort))
	p.authorize(storedKey(t, p.west.ns, clientKey))
	p.pin(storedKey(t, p.east.ns, hostKey))
	p.db, p.api = p.west.importService("db", dbPort), p.east.importService("api", apiPort)
	p.west.client.waitOpen(p.db).Close()
	p.east.client.waitOpen(p.api).Close()
	return p
}

// authorize sets the keys with which west may log in to east.
func (p *pair) authorize(keys ...testbed.Key) {
	p.t.Helper()
	lines := make([]string, len(keys))
	for i, key := range keys {
		lines[i] = key.Line
	}
	p.east.ns.Apply(p.t, testbed.Authorized("west-keys", "west", lines...))
}

// pin writes west's rules, with the host keys that it accepts from east.
func (p *pair) pin(keys ...testbed.Key) {
	p.t.Helper()
	pins := make([]string, len(keys))
	for i, key := range keys {
		pins[i] = "host_key=" + key.Fingerprint
	}
	hop := "ssh://west@" + hostPort(p.east.node.ip, p.east.service.Spec.Ports[0].NodePort) + "?" + strings.Join(pins, "&")
	p.west.ns.Apply(p.t, testbed.Rules("east", `
- {bind: [':%[2]d'], proxy: [%[3]q, %[1]q]}
- {bind: [':%[4]d', %[1]q], proxy: [%[5]q]}`, hop, dbPort, p.east.backend.Addr, apiPort, p.west.backend.Addr))
}

// startTraffic makes steady new connections through both imports.
func (p *pair) startTraffic() *traffic {
	return startTraffic(p.t, route{p.west.client, p.db}, route{p.east.client, p.api})
}
