package clusters

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// The steps are those of docs/replicas.md, for both sides at once.
func TestNoNewConnectionFailsThroughKeyRotation(t *testing.T) {
	t.Parallel()
	p := newPair(t, 2)
	oldHost, oldClient := storedKey(t, p.east.ns, hostKey), storedKey(t, p.west.ns, clientKey)
	east, west := newIdentity(t), newIdentity(t)
	traffic := p.startTraffic()

	p.pin(oldHost, east[hostKey])
	p.authorize(oldClient, west[clientKey])
	traffic.assertNoneFailed("when the new keys were added")

	storeKeys(t, p.east.ns, east)
	storeKeys(t, p.west.ns, west)
	p.east.rollOut()
	p.west.rollOut()
	traffic.assertNoneFailed("while the replicas took up the new keys")

	held := p.east.client.waitOpen(p.api)
	p.pin(east[hostKey])
	p.authorize(west[clientKey])
	traffic.assertNoneFailed("when the old keys were removed")
	held.AssertAlive()
}

func TestTrafficGoesOnlyToTheReplicaThatHoldsAReverseTunnel(t *testing.T) {
	t.Parallel()
	p := newPair(t, 1)
	holder := p.east.replicas[0]
	traffic := startTraffic(t, route{p.east.client, p.api})

	other := p.east.addReplica()
	testbed.Eventually(t, "the import lists both replicas, and only the holder as ready", func() bool {
		return maps.Equal(p.east.readiness("api"), map[string]bool{holder.ip: true, other.ip: false})
	})
	traffic.assertNoneFailed("with the tunnel on one of two replicas")

	p.east.terminate(holder)
	p.east.reap(holder)
	testbed.Eventually(t, "the import has followed the tunnel", func() bool {
		return maps.Equal(p.east.readiness("api"), map[string]bool{other.ip: true})
	})
	traffic.assertNoneFailed("while the tunnel moved")
}

func TestTheOtherReplicaTakesOverFromAKilledLeader(t *testing.T) {
	t.Parallel()
	const promised = 20 * time.Second
	p := newPair(t, 2)
	name := leader(t, p.east.ns)
	i := slices.IndexFunc(p.east.replicas, func(r *replica) bool { return r.pod.Name == name })
	if i < 0 {
		t.Fatalf("the leader is %q, which is none of the pods", name)
	}
	killed, survivor := p.east.replicas[i], p.east.replicas[1-i]

	p.east.crash(killed)
	p.west.client.waitOpen(p.db) // needs no leader
	testbed.Within(t, promised, "the other replica leads", func() bool { return leader(t, p.east.ns) == survivor.pod.Name })

	testbed.Eventually(t, "only the survivor is ready", func() bool {
		ready := p.east.readiness("api")
		return ready[survivor.ip] && !ready[killed.ip]
	})
	// kube-proxy learns of slices in order, so once this works it has dropped the dead address too.
	p.east.client.waitOpen(p.east.importService("later", apiPort))
	p.startTraffic().assertNoneFailed("after the takeover")
}
