package cluster

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/printable"
)

// A LinkState says whether a replica has a link to a peer.
type LinkState string

// The states.
const (
	Up      LinkState = "up"
	Down    LinkState = "down"
	Unknown LinkState = "unknown"
)

// A PeerLink is the link between a peer and one replica.
type PeerLink struct {
	Pod   string    `json:"pod"`
	State LinkState `json:"state"`
	// Cause says why it is not up, or why no offer arrives although it is.
	Cause string `json:"cause,omitempty"`
}

const predatesPeers = "runs a release that knows no peers (upgrade it)"

func (r Replica) predatesPeers() bool {
	_, knows := r.Enforced[configmap.Peer]
	return r.Version != 0 && !knows
}

func (r Replica) peer(name string) (report.Peer, bool) {
	if i := slices.IndexFunc(r.Peers, func(p report.Peer) bool { return p.Name == name }); i >= 0 {
		return r.Peers[i], true
	}
	return report.Peer{}, false
}

// linksTo returns one for each replica.
func (s *Snapshot) linksTo(c *catalog.Catalog, peer string) []PeerLink {
	links := []PeerLink{}
	for _, r := range s.Replicas {
		link := PeerLink{Pod: r.Pod, State: Down}
		switch reported, found := r.peer(peer); {
		case !r.Working():
			link.State, link.Cause = Unknown, "the replica does not report"
		case r.predatesPeers():
			link.Cause = "the replica " + predatesPeers
		case reported.Up:
			link.State, link.Cause = Up, reported.Error
		case found:
			link.Cause = reported.Error
		case r.Omitted > 0 && len(r.Peers) >= report.MostListed:
			link.State, link.Cause = Unknown, "the replica has more peers than its report holds"
		case c.PeerConfigMaps(peer) != nil:
			link.Cause = "the replica has not dialled it yet"
		default:
			link.Cause = "it has not dialled in (postern status at that site says why)"
		}
		links = append(links, link)
	}
	return links
}

// checkLinked says why no replica has a link to a peer. It returns "" if one has.
func (s *Snapshot) checkLinked(c *catalog.Catalog, peer string) (ShareState, string) {
	links := s.linksTo(c, peer)
	if slices.ContainsFunc(links, func(link PeerLink) bool { return link.State == Up }) {
		return "", ""
	} else if unknown := c.UnknownPeer(peer); unknown != "" {
		return NoSuchPeer, unknown
	}
	cause := noReplica
	for _, link := range slices.Backward(links) {
		if link.State == Unknown {
			return NotSeen, "cannot tell whether " + peer + " is linked to " + link.Pod + ": " + link.Cause
		}
		cause = link.Cause
	}
	return NoLink, "no link to " + peer + ": " + cmp.Or(refusalOf(c, peer), cause)
}

// refusalOf says why a site that has a key or a pin is not admitted, or returns "".
func refusalOf(c *catalog.Catalog, peer string) string {
	if login := c.Ask(catalog.Question{User: peer, Action: access.LogIn, At: time.Now()}); !login.Allowed && c.UnknownPeer(peer) == "" {
		return "this gateway refuses it: " + login.Reason
	}
	return ""
}

// dialled returns the Enforced condition of a peer ConfigMap that every replica has read, and its warnings. Each replica dials.
func (s *Snapshot) dialled(c *catalog.Catalog, peer string) (_ metav1.Condition, warnings []string) {
	result := condition(metav1.ConditionTrue, "Enforced", "")
	for _, link := range s.linksTo(c, peer) {
		cause := printable.String(link.Pod + ": " + link.Cause)
		switch {
		case link.State == Down:
			return condition(metav1.ConditionFalse, "LinkDown", cmp.Or(printable.String(refusalOf(c, peer)), cause)), warnings
		case link.State == Unknown:
			result = NotSeen.condition(cause)
		case link.Cause != "":
			warnings = append(warnings, cause)
		}
	}
	return result, warnings
}
