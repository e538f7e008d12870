package websocket

import (
	"net/http"
	"testing"
)

func FuzzWhatAClientClaimsNeverChangesItsAddress(f *testing.F) {
	for _, seed := range []string{"", "198.51.100.1", "10.0.0.3,", "[", "fe80::1%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, claim string) {
		for _, lines := range [][]string{{claim + ", 192.0.2.1"}, {claim, "192.0.2.1", "10.0.0.2"}} {
			if got := clientAddr(peerAt("10.0.0.1"), http.Header{"X-Forwarded-For": lines}, proxies); got.String() != "192.0.2.1:0" {
				t.Fatalf("%q gives %s", lines, got)
			}
		}
	})
}
