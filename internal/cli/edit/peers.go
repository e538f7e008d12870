package edit

// A peer ConfigMap also carries the imports from its site, so the commands about access never edit it. They say what it still does.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/peer"
)

// listedKeysOf is Catalog.KeysOf without the pins, whose ConfigMaps are of another kind.
func (d *Draft) listedKeysOf(user string) []*access.Key {
	return slices.DeleteFunc(d.catalog().KeysOf(user), func(key *access.Key) bool { return key.Pinned })
}

// peerConfigMapsOf returns the names of those that admit a subject, for a message, or "".
func (d *Draft) peerConfigMapsOf(subject access.Subject) string {
	if subject.Group {
		return ""
	}
	return strings.Join(d.catalog().PeerConfigMaps(subject.Name), ", ")
}

func (d *Draft) noteStillAdmitted(site access.Subject) {
	d.note("%s is a site that the gateway dials, and stays admitted through the peer ConfigMap %s "+
		"(%s refuses it; deleting that ConfigMap ends the link, and the imports from it too)",
		site, d.peerConfigMapsOf(site), d.Location.lockCommand(site))
}

func (d *Draft) noteStillDialled(subject access.Subject) {
	if names := d.peerConfigMapsOf(subject); names != "" {
		d.note("the gateway still dials %s, but the link carries nothing, so imports from it fail (deleting the peer ConfigMap %s ends it)",
			subject, names)
	}
}

// notePin explains what revoking a key does to a peer that it proves.
func (d *Draft) notePin(p *peer.Peer, fingerprint string) {
	d.Summary = append(d.Summary, fmt.Sprintf("%s is a pinned host key of the site %s (in %s)", fingerprint, p.User, p.ConfigMap))
	d.note("a link to whoever has %s carries nothing, but the gateway still trusts it as the host key of %s, and so may not try "+
		"another key: remove it from the %s of %s, or delete that ConfigMap", fingerprint, p.User, peer.HopsKey, p.ConfigMap)
	if site := (access.Subject{Name: p.User}); d.askLogin(site).Allowed {
		d.note("%s stays admitted with another key (%s refuses it)", site, d.Location.lockCommand(site))
	}
}
