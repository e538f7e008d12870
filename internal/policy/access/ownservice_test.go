package access

import (
	"net/netip"
	"testing"
)

func TestOnlyAnExactGrantReachesTheGatewaysOwnService(t *testing.T) {
	for _, c := range []struct {
		pattern, target string
		allowed         bool
	}{
		{"*:*", "10.1.0.5:2222", false},
		{"*:*", "postgres:80", false}, // a name for the ClusterIP
		{"10.0.0.0/8:*", "[::ffff:10.1.0.5]:2222", false},
		{"*:*", "192.0.2.5:2222", false},
		{"*:*", "192.0.2.5:443", true},
		{"*:*", "192.0.2.6:30022", false},
		{"*:*", "192.0.2.6:30023", true},
		{"postgres:2222", "postgres:2222", true},
		{"192.0.2.6:*", "192.0.2.6:30022", true},
	} {
		f := withUsers("alice").allow("grant", `alice: {dial: ["`+c.pattern+`"]}`)
		f.Service = ServiceAddresses{
			ClusterIPs: []netip.Addr{netip.MustParseAddr("10.1.0.5")},
			External:   []netip.AddrPort{netip.MustParseAddrPort("192.0.2.5:2222")},
			NodePorts:  []uint16{30022},
		}
		if verdict := f.ask("alice", key("alice"), c.target); verdict.Allowed() != c.allowed {
			t.Errorf("%s to %s: got %+v, want allowed to be %t", c.pattern, c.target, verdict, c.allowed)
		}
	}
}
