package edit

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// RevokeKey refuses a key under every name, also inside a certificate and as a CA, and ends its sign-in. The revocation is a ConfigMap
// of its own, so that it outlasts the key's users and a tool that syncs their ConfigMaps. The lines that list the key stay.
func (d *Draft) RevokeKey(fingerprint string) {
	c, summarised := d.catalog(), len(d.Summary)
	for _, item := range c.Items {
		if item.Authorized != nil {
			d.summariseLines(item.Authorized.Keys, fingerprint)
		}
	}
	isPin := func(item catalog.Item) bool {
		return item.Peer != nil && slices.Contains(item.Peer.Pins(), fingerprint)
	}
	known := len(d.Summary) > summarised || slices.ContainsFunc(c.Items, isPin)
	for _, s := range c.SignIns("", d.now) {
		if s.Key == fingerprint && !slices.ContainsFunc(d.Ended, func(ended catalog.SignInState) bool { return ended.Record == s.Record }) {
			d.Ended, known = append(d.Ended, s), true
		}
	}
	data := map[string]string{access.RevokedKeysKey: fingerprint + "\n"}
	name, reused := d.search(revokedKeyName(fingerprint), func(cm *corev1.ConfigMap) bool { return maps.Equal(cm.Data, data) })
	switch err := c.SignInsErr(); {
	case err != nil && c.HasIssuer():
		d.note("a sign-in with %s is refused too, but was not looked for or deleted: %v", fingerprint, err)
	case !known && !reused:
		d.note("%s is not listed or signed in%s, so this stops only its certificates and its later use", fingerprint, d.Location.in())
	}
	d.put(name, configmap.Authorized, data)
	for _, item := range c.Items {
		if isPin(item) {
			d.notePin(item.Peer, fingerprint)
		}
	}
}

// revokedKeyName hashes the fingerprint again, because a name cannot hold upper case.
func revokedKeyName(fingerprint string) string {
	return fmt.Sprintf("revoked-key-%.8x", sha256.Sum256([]byte(fingerprint)))
}

func (d *Draft) summariseLines(keys []*access.Key, fingerprint string) {
	for _, key := range keys {
		if key.Fingerprint != fingerprint {
			continue
		}
		what := "a key of " + key.User
		if key.User == access.AnyUser {
			what = "a CA for any name, with all its certificates"
		} else if key.Authority {
			what = "a CA of " + key.User + ", with all its certificates"
		}
		d.Summary = append(d.Summary, fmt.Sprintf("%s is %s (in %s)", fingerprint, what, key.ConfigMap))
	}
}
