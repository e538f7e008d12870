package edit

import (
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestNoChangeOfAccessEditsAPeerConfigMap(t *testing.T) {
	const pin, otherPin = "SHA256:Jm3xUoS0cH0V7d1GkXw8m1yq3o5C2bTt9rLZ4nEaP6s", "SHA256:Km3xUoS0cH0V7d1GkXw8m1yq3o5C2bTt9rLZ4nEaP6s"
	site := access.Subject{Name: "east"}
	dialled := labelled("to-east", configmap.Peer, map[string]string{
		"user": "east", "hops": "ssh://west@east:22?host_key=" + pin + "&host_key=" + otherPin,
	})
	for name, c := range map[string]struct {
		edit func(*Draft) error
		note string
	}{
		"revoke":       {func(d *Draft) error { return d.Revoke(Revocation{Subject: site}) }, "admitted through the peer ConfigMap to-east"},
		"revoke a pin": {func(d *Draft) error { d.RevokeKey(pin); return nil }, "east stays admitted with another key"},
		"lock":         {func(d *Draft) error { d.Lock(site); return nil }, "still dials east"},
		"join a group": {func(d *Draft) error { return d.Grant(Grant{Subject: site, Groups: []string{"dba"}}) }, "a pin has none"},
		"replace keys": {
			func(d *Draft) error {
				return d.Grant(Grant{Subject: site, KeyLines: []string{keyLine(2)}, ReplaceKeys: true})
			}, "its pins stay",
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := draftOf(dialled, authorized("keys", "east", "", keyLine(1)))
			succeed(t, c.edit(d))
			assertNoted(t, d.Notes, c.note)
			if d.is[dialled.Name] != dialled {
				t.Errorf("the peer ConfigMap became %v", d.is[dialled.Name])
			}
		})
	}
}
