package websocket

import (
	"net"
	"net/http"
	"net/netip"
	"testing"
)

var proxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}

func peerAt(ip string) net.Addr { return &net.TCPAddr{IP: net.ParseIP(ip), Port: 9} }

func TestTheClientIsTheLastEntryThatIsNotAListedProxy(t *testing.T) {
	const unknown = "unknown via 10.0.0.1:9"
	for _, c := range []struct {
		lines []string
		want  string
	}{
		{[]string{"192.0.2.1"}, "192.0.2.1:0"},
		{[]string{"nonsense, 198.51.100.1,192.0.2.1 , 10.0.0.2"}, "192.0.2.1:0"},
		{[]string{"198.51.100.1", "192.0.2.1:4711", "::ffff:10.0.0.2"}, "192.0.2.1:4711"},
		{[]string{"[2001:DB8::1]"}, "[2001:db8::1]:0"},
		{[]string{"fe80::1%text"}, "[fe80::1]:0"},
		{[]string{"192.0.2.1, unknown"}, unknown},
		{[]string{"192.0.2.1,"}, unknown},
		{[]string{"10.0.0.2"}, unknown},
		{nil, unknown},
	} {
		if got := clientAddr(peerAt("10.0.0.1"), http.Header{"X-Forwarded-For": c.lines}, proxies); got.String() != c.want {
			t.Errorf("%q: got %s, want %s", c.lines, got, c.want)
		}
	}
}

func TestAnUnlistedPeerIsTheClientOnlyIfItHasForwardedNothing(t *testing.T) {
	peer := peerAt("192.0.2.1")
	if got := clientAddr(peer, http.Header{"User-Agent": {"postern"}}, proxies); got != peer {
		t.Errorf("got %s", got)
	}
	for _, name := range []string{"x-forwarded-for", "Forwarded", "X-Real-IP", "Via", "X-Forwarded-Proto"} {
		header := http.Header{}
		header.Set(name, "")
		if got := clientAddr(peer, header, proxies); got != (unknownAddr{peer}) {
			t.Errorf("with %s: got %s", name, got)
		}
	}
}
