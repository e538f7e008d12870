package connect

import (
	"fmt"
	"testing"
)

func FuzzArguments(f *testing.F) {
	for _, seed := range []string{"alice@gate:2222", "wss://a:b@gate/ssh", "5432:db:5432", "[::1]:22", "1:unix:///run/db"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if g, err := parseGateway(text); err == nil {
			if again, err := parseGateway(g.address.String()); err != nil || again.address != g.address {
				t.Errorf("the gateway %q is at %s, which is read as %s and %v", text, g.address, again.address, err)
			}
		}
		if _, target, err := parseForward(text); err == nil && target.Path == "" {
			if port, again, err := parseForward(fmt.Sprint("1:", target)); err != nil || port != 1 || again != target {
				t.Errorf("the forward %q leads to %s, which is read as %s and %v", text, target, again, err)
			}
		}
	})
}
