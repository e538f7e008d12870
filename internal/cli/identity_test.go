package cli

import "testing"

func TestKnownHostsNeedsAnAddress(t *testing.T) {
	s := newSite(t, "east", replica(0))
	id := Identity{Cluster: s.cluster, User: "peer", KnownHosts: true}
	assertFails(t, id.Run(t.Context(), s.console("")), "give --address")
	id.Address = "east.example.com:2222"
	succeed(t, id.Run(t.Context(), s.console("")))
	assertPrinted(t, &s.out, "[east.example.com]:2222 "+publicKeyLine+"\n")
}
