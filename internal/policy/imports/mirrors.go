package imports

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/postern-dev/postern/internal/policy/service"
)

// A Mirror is a Service here that leads to a Service of a peer.
type Mirror struct {
	ConfigMap, Peer string
	Origin          service.Name
	Service         types.NamespacedName
	// Host is what the peer is asked to dial.
	Host  string
	Ports []service.Port

	// A headless Mirror has no ports on the gateway. Its endpoints are the ClusterIPs of its Members.
	Headless bool
	Members  []Mirror
	// Pod is set in a member.
	Pod service.Member
}

// Forwarders returns the Mirrors whose ports the gateway listens on.
func (m Mirror) Forwarders() []Mirror {
	if m.Headless {
		return m.Members
	}
	return []Mirror{m}
}

// A Skipped is a Service that an import asks for, and that gets no Mirror.
type Skipped struct {
	ConfigMap, Peer string
	Origin          service.Name
	Cause           string
	// Exact means that the import names this Service, and so does not work.
	Exact bool
}

// Sources are all that the Mirrors follow from.
type Sources struct {
	Imports []*FromPeer
	// Offers has the last one of each peer that has made any.
	Offers map[string]service.Offer
	// Taken are the Services of the imports that name no peer, each with one of their ConfigMaps.
	Taken map[types.NamespacedName]string
	Ports Ledger
}

// Mirrors returns the Services to make. Of several that want one name, an import that names the Service wins over one with a *.
// Among equals, the one that has it keeps it, so that no peer can take over another's clients.
func (s Sources) Mirrors() (mirrors []Mirror, skipped []Skipped) {
	var exact, matched []Mirror
	for _, f := range slices.SortedFunc(slices.Values(s.Imports), func(a, b *FromPeer) int { return cmp.Compare(a.ConfigMap, b.ConfigMap) }) {
		found, missing := f.candidates(s.Offers)
		skipped = append(skipped, missing...)
		if f.Exact() {
			exact = append(exact, found...)
		} else {
			matched = append(matched, found...)
		}
	}

	names := namespace{taken: s.Taken, held: map[types.NamespacedName]Mirror{}}
	serving := s.Ports.owners()
	for i, candidates := range [][]Mirror{exact, matched} {
		var holders, others []Mirror
		for _, m := range candidates {
			if slices.ContainsFunc(m.Forwarders(), func(f Mirror) bool { return serving[f.owner()] }) {
				holders = append(holders, m)
			} else {
				others = append(others, m)
			}
		}
		for _, m := range append(holders, others...) {
			switch cause, isRepeat := names.claim(m); {
			case cause == "":
				mirrors = append(mirrors, m)
			case !isRepeat || i == 0:
				skipped = append(skipped, Skipped{m.ConfigMap, m.Peer, m.Origin, cause, i == 0})
			}
		}
	}
	// A headless Service that one import passes over may be named by another.
	skipped = slices.DeleteFunc(skipped, func(skip Skipped) bool {
		same := func(m Mirror) bool { return m.Peer == skip.Peer && m.Origin == skip.Origin }
		return skip.Cause == headlessCause && slices.ContainsFunc(exact, same)
	})
	slices.SortFunc(mirrors, func(a, b Mirror) int {
		return cmp.Or(cmp.Compare(a.Service.Namespace, b.Service.Namespace), cmp.Compare(a.Service.Name, b.Service.Name))
	})
	return mirrors, skipped
}

type namespace struct {
	taken map[types.NamespacedName]string
	held  map[types.NamespacedName]Mirror
}

// claim takes the names of a Mirror and its members, or says why not. isRepeat means that the same Service has the name already.
func (n namespace) claim(m Mirror) (cause string, isRepeat bool) {
	all := append([]Mirror{m}, m.Members...)
	for _, wanted := range all {
		holder, held := n.held[wanted.Service]
		if by := cmp.Or(n.taken[wanted.Service], holder.ConfigMap); by != "" {
			isRepeat = held && holder.Peer == m.Peer && holder.Origin == m.Origin
			return fmt.Sprintf("the name %s is taken by the import in %s", wanted.Service, by), isRepeat
		}
	}
	for _, wanted := range all {
		n.held[wanted.Service] = wanted
	}
	return "", false
}

// Otherwise a peer's Service db with a pod postgres could capture the name postgres.db through the search list.
const headlessCause = "it is headless, and so needs an import that names it exactly"

func (f *FromPeer) candidates(offers map[string]service.Offer) (mirrors []Mirror, skipped []Skipped) {
	if f.Ports != nil {
		return []Mirror{f.mirrorOf(service.Offered{Namespace: f.Origin.Namespace, Name: f.Origin.Name, Ports: f.Ports})}, nil
	}
	skip := func(origin service.Name, cause string) {
		skipped = append(skipped, Skipped{f.ConfigMap, f.Peer, origin, cause, f.Exact()})
	}
	offer, known := offers[f.Peer]
	for _, offered := range offer.Services {
		switch {
		case !f.Covers(offered.Origin()):
		case offered.Headless && !f.Exact():
			skip(offered.Origin(), headlessCause)
		case !f.Exact() && validation.IsDNS1035Label(offered.Name) != nil:
			skip(offered.Origin(), "its name starts with a digit, so it needs an import that gives it another")
		default:
			mirrors = append(mirrors, f.mirrorOf(offered))
		}
	}
	switch {
	case f.Exact() && mirrors != nil:
	case !known:
		skip(f.Origin, f.Peer+" has made no offer yet")
	case slices.Contains(offer.Unread, f.Origin.Namespace):
		skip(f.Origin, fmt.Sprintf("the gateway of %s does not see the Services of %s (add that to its --service-namespaces, with the rights)",
			f.Peer, f.Origin.Namespace))
	case offer.Partial:
		skip(f.Origin, fmt.Sprintf("%s has an invalid allows ConfigMap, so no Service is removed until that is corrected", f.Peer))
	case offer.Omitted > 0:
		skip(f.Origin, fmt.Sprintf("%d Services did not fit in the offer of %s", offer.Omitted, f.Peer))
	case f.Exact():
		skip(f.Origin, f.Peer+" does not offer it (it must exist there, and be granted)")
	}
	return mirrors, skipped
}

func (f *FromPeer) mirrorOf(offered service.Offered) Mirror {
	m := Mirror{
		ConfigMap: f.ConfigMap, Peer: f.Peer, Origin: offered.Origin(), Ports: named(offered.Ports),
		Service: types.NamespacedName{Namespace: f.Service.Namespace, Name: cmp.Or(f.Service.Name, offered.Name)},
		Host:    cmp.Or(f.Host, offered.Name+"."+offered.Namespace+".svc"), // the peer adds its own cluster's domain
	}
	whole := m
	whole.Headless = offered.Headless
	for _, pod := range offered.Members {
		member := m
		member.Pod, member.Service.Name = pod, memberName(m.Service.Name, pod.Name)
		if pod.Name != "" {
			member.Host = pod.Name + "." + m.Host
		}
		whole.Members = append(whole.Members, member)
	}
	return whole
}

// named gives every port a name if there are several, as a Service needs that. Ports that are known only from grants have none.
func named(ports []service.Port) []service.Port {
	ports = slices.Clone(ports)
	for i, port := range ports {
		if port.Name == "" && len(ports) > 1 {
			ports[i].Name = fmt.Sprint("tcp-", port.Number)
		}
	}
	return ports
}

// memberName ends in a hash, so that it is unlikely to be the name of another Service. It is stored, and must not change.
func memberName(headless, pod string) string {
	sum := sha256.Sum256([]byte(headless + "." + pod))
	return fmt.Sprintf("%s-%x", strings.TrimRight(fmt.Sprintf("%.54s", headless+"-"+pod), "-"), sum[:4])
}
