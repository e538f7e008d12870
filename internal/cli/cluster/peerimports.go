package cluster

// This file derives what has become of the imports that name a peer, with the functions that the gateway itself uses.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/sharing"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/printable"
)

// A ShareState says whether a Service is shared with a peer, or why not. It is also the reason in the Enforced condition of an import.
type ShareState string

// The states of a Service that is imported, or that a peer offers.
const (
	Served      ShareState = "Served"
	NotImported ShareState = "NotImported" // it is offered, and no import asks for it
	NoSuchPeer  ShareState = "NoSuchPeer"
	NoLink      ShareState = "NoLink"
	NoOffer     ShareState = "NoOffer"
	NotOffered  ShareState = "NotOffered"
	NotFollowed ShareState = "NotFollowed" // its namespace, by the gateway that has the Service
	Headless    ShareState = "Headless"    // and so an import with a * passes over it
	NameTaken   ShareState = "NameTaken"
	NoPort      ShareState = "NoPort"
	Failing     ShareState = "Failing"
	Pending     ShareState = "Pending" // the leader has yet to act
	NotServed   ShareState = "NotServed"
	NotSeen     ShareState = "NotSeen" // the command could not read what it needs
)

// A SharedService is one Service that passes between this site and a peer, or that fails to.
type SharedService struct {
	// Origin is NAMESPACE/NAME at the site that has the Service. It has a * if it is about all that an import or a selector covers.
	Origin string `json:"origin"`
	// Service is NAMESPACE/NAME of the import here.
	Service   string     `json:"service,omitempty"`
	ConfigMap string     `json:"configMap,omitempty"`
	State     ShareState `json:"state"`
	Cause     string     `json:"cause,omitempty"`
	Warning   string     `json:"warning,omitempty"`
}

// importedObjects are what ReadImports has seen. The zero value has seen nothing.
type importedObjects struct {
	read      bool
	stored    sharing.Stored
	storedErr error
	services  map[types.NamespacedName]*corev1.Service
	unlisted  map[string]error // by namespace
}

// ReadImports reads the peers' offers, the ports that the leader has chosen, and the Services of the namespaces that imports from peers
// write to. Without it, Status cannot tell whether such an import is enforced. What cannot be read is reported in the conditions.
func (s *Snapshot) ReadImports(ctx context.Context) {
	seen := importedObjects{read: true, services: map[types.NamespacedName]*corev1.Service{}, unlisted: map[string]error{}}
	defer func() { s.imported = seen }()
	var namespaces []string
	for _, f := range catalog.FromConfigMaps(s.ConfigMaps, s.Settings).ImportSources().Imports {
		namespaces = append(namespaces, f.Service.Namespace)
	}
	if namespaces == nil {
		return
	}
	seen.stored, seen.storedErr = s.Gateway.readSharing(ctx)
	slices.Sort(namespaces)
	for _, namespace := range slices.Compact(namespaces) {
		list, err := s.Gateway.Clientset.CoreV1().Services(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			seen.unlisted[namespace] = listwatch.Explain("list", "services in namespace "+namespace, err)
			continue
		}
		for i := range list.Items {
			seen.services[listwatch.NameOf(&list.Items[i])] = &list.Items[i]
		}
	}
}

// ReadOffers adds to the Inventory what decides the names and ports of the imports from peers, if there are any. A lack of rights is no
// error here, because the replicas are then unknown too, and every command warns of that.
func (s *Snapshot) ReadOffers(ctx context.Context) error {
	namesPeer := func(cm *corev1.ConfigMap) bool { return cm.Data[imports.PeerKey] != "" }
	if !slices.ContainsFunc(s.ConfigMaps, namesPeer) {
		return nil
	}
	stored, err := s.Gateway.readSharing(ctx)
	s.Inventory.PeerOffers, s.Inventory.PeerPorts = stored.Offers, stored.Ports
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

func (g *Installation) readSharing(ctx context.Context) (sharing.Stored, error) {
	list, err := g.leases().List(ctx, metav1.ListOptions{LabelSelector: sharing.Selector(g.ServiceName).String()})
	if err != nil {
		return sharing.Stored{}, listwatch.Explain("list", "leases", err)
	}
	leases := make([]*coordinationv1.Lease, len(list.Items))
	for i := range list.Items {
		leases[i] = &list.Items[i]
	}
	return sharing.Decode(g.ServiceName, leases, sharing.Stored{}), nil
}

// peerImports has the Services that each import from a peer asks for.
type peerImports struct {
	*Snapshot
	catalog     *catalog.Catalog
	byConfigMap map[string][]SharedService
	waiting     map[types.NamespacedName]imports.Waiting
}

func (s *Snapshot) peerImports(c *catalog.Catalog) peerImports {
	p := peerImports{Snapshot: s, catalog: c, byConfigMap: map[string][]SharedService{}}
	sources := c.ImportSources()
	if !s.imported.read || s.imported.storedErr != nil {
		cause := "the peers' offers and the chosen ports were not read"
		if s.imported.storedErr != nil {
			cause += ": " + s.imported.storedErr.Error()
		}
		for _, f := range sources.Imports {
			p.add(f.Peer, SharedService{Origin: f.Origin.String(), ConfigMap: f.ConfigMap, State: NotSeen, Cause: cause})
		}
		return p
	}
	sources.Offers, sources.Ports = s.imported.stored.Offers, s.imported.stored.Ports
	mirrors, skipped := sources.Mirrors()
	served := sources.Ports.Serve(mirrors)
	p.waiting = served.Waiting
	for _, skip := range skipped {
		p.add(skip.Peer, SharedService{Origin: skip.Origin.String(), ConfigMap: skip.ConfigMap, State: p.stateOf(skip), Cause: skip.Cause})
	}
	for i, m := range mirrors {
		shared := SharedService{Origin: m.Origin.String(), Service: m.Service.String(), ConfigMap: m.ConfigMap, Warning: p.missingFromOffer(m)}
		shared.State, shared.Cause = p.check(served.Imports[i])
		p.add(m.Peer, shared)
	}
	return p
}

func (p peerImports) from(peer string) (all []SharedService) {
	for _, f := range p.catalog.ImportSources().Imports {
		if f.Peer == peer {
			all = append(all, p.byConfigMap[f.ConfigMap]...)
		}
	}
	return all
}

// add puts the lack of a link before the causes that may only follow from it.
func (p peerImports) add(peer string, shared SharedService) {
	if !slices.Contains([]ShareState{NameTaken, Headless, NoPort, Failing}, shared.State) {
		if state, cause := p.checkLinked(p.catalog, peer); state != "" {
			shared.State, shared.Cause = state, cause
		}
	}
	if shared.State == NoOffer {
		for _, at := range p.linksTo(p.catalog, peer) {
			if at.State == Up && at.Cause != "" {
				shared.Cause = peer + ": " + at.Cause
			}
		}
	}
	p.byConfigMap[shared.ConfigMap] = append(p.byConfigMap[shared.ConfigMap], shared)
}

func (p peerImports) stateOf(skip imports.Skipped) ShareState {
	offer, known := p.imported.stored.Offers[skip.Peer]
	offered, found := findOffered(offer, skip.Origin)
	switch {
	case found && offered.Headless && !skip.Exact:
		return Headless
	case found || p.catalog.Item(skip.ConfigMap).FromPeer.Ports != nil:
		return NameTaken
	case !known:
		return NoOffer
	case slices.Contains(offer.Unread, skip.Origin.Namespace):
		return NotFollowed
	}
	return NotOffered
}

func findOffered(offer service.Offer, origin service.Name) (service.Offered, bool) {
	if i := slices.IndexFunc(offer.Services, func(o service.Offered) bool { return o.Origin() == origin }); i >= 0 {
		return offer.Services[i], true
	}
	return service.Offered{}, false
}

// missingFromOffer returns a warning for an import with ports of its own, which exists whatever the peer offers.
func (p peerImports) missingFromOffer(m imports.Mirror) string {
	offer, known := p.imported.stored.Offers[m.Peer]
	if f := p.catalog.Item(m.ConfigMap).FromPeer; f.Ports == nil || f.Host != "" || !known || offer.Omitted > 0 {
		return ""
	}
	const effect = "so it may refuse the connections (it must exist there, and be granted)"
	offered, found := findOffered(offer, m.Origin)
	if !found {
		return fmt.Sprintf("%s does not offer %s, %s", m.Peer, m.Origin, effect)
	}
	for _, port := range m.Ports {
		if _, found := service.PortNumbered(offered.Ports, port.Number); !found {
			return fmt.Sprintf("%s does not offer port %d of %s, %s", m.Peer, port.Number, m.Origin, effect)
		}
	}
	return ""
}

// check compares a Service, and those of its members, with the cluster.
func (p peerImports) check(wanted discovery.Import) (ShareState, string) {
	state, cause := p.checkService(wanted)
	for _, member := range wanted.Members {
		if state == Served || state == NotSeen {
			state, cause = p.checkService(member.Import)
		}
	}
	return state, cause
}

func (p peerImports) checkService(wanted discovery.Import) (ShareState, string) {
	name := wanted.Service
	have, unlisted := p.imported.services[name], p.imported.unlisted[name.Namespace]
	_, lacksPort := p.waiting[name]
	failure, similar := p.failureOf(wanted)
	own := discovery.Labels(types.NamespacedName{Namespace: p.Gateway.Namespace, Name: p.Gateway.ServiceName})
	switch {
	case have != nil && !own.AsSelector().Matches(labels.Set(have.Labels)):
		return NameTaken, fmt.Sprintf("the Service %s exists and is not this gateway's, so it is left alone", name)
	case lacksPort && cmp.Or(failure, similar) != "":
		return NoPort, cmp.Or(failure, similar)
	case lacksPort:
		return Pending, "the leader has not chosen a port for it yet"
	case failure != "":
		return Failing, failure
	case unlisted == nil && !isUpToDate(have, wanted) && similar != "":
		return Failing, "its Service is not written, and the leader reports only some causes, such as: " + similar
	case unlisted == nil && !isUpToDate(have, wanted):
		return Pending, "the leader has not written its Service yet"
	}
	for _, port := range wanted.Ports {
		if !wanted.Headless && !p.serves(port.TargetPort) {
			return NotServed, fmt.Sprintf("no replica serves its port %d, which is %d on the gateway", port.Port, port.TargetPort)
		}
	}
	if unlisted != nil {
		return NotSeen, "cannot tell whether its Service exists: " + unlisted.Error()
	}
	return Served, ""
}

func isUpToDate(have *corev1.Service, wanted discovery.Import) bool {
	if have == nil || len(have.Spec.Ports) != len(wanted.Ports) || wanted.Headless != (have.Spec.ClusterIP == corev1.ClusterIPNone) {
		return false
	}
	return !slices.ContainsFunc(have.Spec.Ports, func(port corev1.ServicePort) bool {
		got := discovery.Port{Name: port.Name, Port: uint16(port.Port), TargetPort: uint16(port.TargetPort.IntVal)}
		return !slices.Contains(wanted.Ports, got)
	})
}

// failureOf returns what a replica reports about a Service. If the report has no room for all failures of the ConfigMap, similar is one
// of the same sort about another of its Services.
func (p peerImports) failureOf(wanted discovery.Import) (failure, similar string) {
	_, lacksPort := p.waiting[wanted.Service]
	for _, r := range p.Replicas {
		for _, f := range r.Failures {
			if f.ConfigMap != wanted.ConfigMap || !isAboutOneService(f) {
				continue
			}
			namespace, name, _ := strings.Cut(f.Path, "/")
			about := types.NamespacedName{Namespace: namespace, Name: name}
			if _, alsoLacksPort := p.waiting[about]; about == wanted.Service {
				failure = f.Cause
			} else if r.Omitted > 0 && alsoLacksPort == lacksPort {
				similar = f.Cause
			}
		}
	}
	return failure, similar
}

func isAboutOneService(failure configmap.Problem) bool {
	return failure.Key == "" && strings.Contains(failure.Path, "/")
}

// condition returns the Enforced condition of an import that every replica has read, and its warnings.
func (p peerImports) condition(f *imports.FromPeer) (metav1.Condition, []string) {
	all := p.byConfigMap[f.ConfigMap]
	var warnings []string
	for _, shared := range all {
		if shared.Warning != "" {
			warnings = append(warnings, shared.Warning)
		} else if !f.Exact() && shared.State != Served && !shared.State.stopsImport(len(all)) {
			warnings = append(warnings, printable.String(shared.Origin+" is not imported: "+shared.Cause))
		}
	}
	if state, cause := p.checkLinked(p.catalog, f.Peer); state != "" && !f.Exact() {
		return state.condition(cause), warnings
	}
	for _, shared := range all {
		if f.Exact() && shared.State != Served {
			return shared.State.condition(shared.Cause), warnings
		} else if shared.State.stopsImport(len(all)) {
			return shared.State.condition(shared.Origin + ": " + shared.Cause), warnings
		}
	}
	covered := func(o service.Offered) bool { return f.Covers(o.Origin()) }
	if all == nil && !slices.ContainsFunc(p.imported.stored.Offers[f.Peer].Services, covered) {
		warnings = append(warnings, fmt.Sprintf("%s offers no Service that matches %s", f.Peer, f.Origin))
	}
	return p.enforcedIfLed(), warnings
}

// stopsImport reports whether an import with a * is not enforced because one of its Services is in this state. It passes over the others.
func (state ShareState) stopsImport(services int) bool {
	stopping := []ShareState{NoSuchPeer, NoLink, NoOffer, Pending, NotServed, NotSeen}
	return slices.Contains(stopping, state) || state == NotFollowed && services == 1
}

func (state ShareState) condition(cause string) metav1.Condition {
	if state == NotSeen {
		return condition(metav1.ConditionUnknown, string(state), printable.String(cause))
	}
	return condition(metav1.ConditionFalse, string(state), printable.String(cause))
}
