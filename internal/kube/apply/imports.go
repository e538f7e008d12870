package apply

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"maps"
	"net/netip"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// ImportsConfig configures Imports.
type ImportsConfig struct {
	Clientset  kubernetes.Interface
	Gateway    types.NamespacedName
	Namespaces []string // or just metav1.NamespaceAll
	// AdoptFerry takes over the Services that ferry's tunnel made.
	AdoptFerry bool
	Log        logr.Logger
	// Changed is called when an owned object has changed. It must not block.
	Changed func()
}

// Imports manages the Services and EndpointSlices of one gateway's imports.
type Imports struct {
	services *Owned[*corev1.Service]
	slices   *Owned[*discoveryv1.EndpointSlice]
	// settled has the fingerprints of the Services that the last Plan found done. Comparing a thousand again would delay each change.
	settled map[uint64]bool
}

// NewImports returns Imports whose caches are empty until Start is called.
func NewImports(conf ImportsConfig) *Imports {
	services := Type[*corev1.Service]{Kind: "Service", Resource: "services", Overlay: overlayService}
	if conf.AdoptFerry {
		services.Adopt = func(ctx context.Context, have, _ *corev1.Service) (bool, error) {
			return adoptFromFerry(ctx, conf.Clientset, have)
		}
	}
	endpointSlices := Type[*discoveryv1.EndpointSlice]{
		Kind: "EndpointSlice", Resource: "endpointslices",
		Overlay: func(slice, want *discoveryv1.EndpointSlice) {
			slice.Endpoints, slice.Ports = want.Endpoints, want.Ports
		},
		Adopt: func(_ context.Context, have, want *discoveryv1.EndpointSlice) (bool, error) { // a slice that lost its labels
			isService := func(o metav1.OwnerReference) bool { return o.UID == want.OwnerReferences[0].UID }
			return slices.ContainsFunc(have.OwnerReferences, isService), nil
		},
	}
	return &Imports{
		services: Own(services, conf.Clientset.CoreV1().Services, discovery.Labels(conf.Gateway), conf.Namespaces, conf.Log, conf.Changed),
		slices: Own(endpointSlices, conf.Clientset.DiscoveryV1().EndpointSlices, discovery.SliceLabels(conf.Gateway),
			conf.Namespaces, conf.Log, conf.Changed),
	}
}

// overlayService also undoes a change of type, which would expose the import outside the cluster.
func overlayService(service, want *corev1.Service) {
	service.Spec.Ports, service.Spec.Selector, service.Spec.ExternalIPs = want.Spec.Ports, nil, nil
	if service.Spec.Type != "" {
		service.Spec.Type, service.Spec.ExternalName = corev1.ServiceTypeClusterIP, ""
	}
	if want.Annotations[discovery.FromPeerAnnotation] == "" {
		delete(service.Annotations, discovery.FromPeerAnnotation)
	}
	// The API server drops the other settings of a LoadBalancer, but rejects these.
	service.Spec.LoadBalancerSourceRanges = nil
	delete(service.Annotations, corev1.AnnotationLoadBalancerSourceRangesKey)
	if service.Spec.InternalTrafficPolicy != nil { // Local would find no endpoint, because ours have no node name
		service.Spec.InternalTrafficPolicy = new(corev1.ServiceInternalTrafficPolicyCluster)
	}
}

// adoptFromFerry deletes the Endpoints first. Once the Service is ours, nothing would retry that deletion, and Kubernetes would
// keep mirroring them into EndpointSlices.
func adoptFromFerry(ctx context.Context, clientset kubernetes.Interface, service *corev1.Service) (bool, error) {
	if service.Labels["generated.ferryproxy.io"] != "ferry-tunnel" {
		return false, nil
	}
	for label := range discovery.Labels(types.NamespacedName{}) {
		if _, taken := service.Labels[label]; taken { // by another postern
			return false, nil
		}
	}
	err := clientset.CoreV1().Endpoints(service.Namespace).Delete(ctx, service.Name, metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return err == nil, err
}

// Start passes each goroutine that Imports needs to run, which must start it.
func (i *Imports) Start(ctx context.Context, run func(func())) {
	i.services.Start(ctx, run)
	i.slices.Start(ctx, run)
}

// An ImportsView is a snapshot of the existing objects. Compute the wanted objects from the same view that Plan is called on.
type ImportsView struct {
	owner    *Imports
	services View[*corev1.Service]
	slices   View[*discoveryv1.EndpointSlice]
}

// View returns a snapshot of the caches.
func (i *Imports) View() ImportsView { return ImportsView{i, i.services.View(), i.slices.View()} }

// Listed is that of a View, and costs less once the lists have succeeded.
func (i *Imports) Listed() bool {
	for _, cache := range i.services.caches {
		if !cache.Listed() {
			return i.View().Listed()
		}
	}
	return true
}

// Listed reports whether the list of Services has succeeded or failed in every namespace.
func (v ImportsView) Listed() bool { return v.services.Listed() }

// Current reports whether the Services of every namespace are known.
func (v ImportsView) Current() bool {
	return cmp.Or(slices.Collect(maps.Values(v.services.errs))...) == nil
}

// Recorded returns the imports that the Services were built from.
func (v ImportsView) Recorded() (imports []discovery.Import) {
	for _, service := range v.services.Objects {
		imports = append(imports, discovery.Recorded(service)...)
	}
	return imports
}

// ClusterIPs returns those of a Service, if it exists.
func (v ImportsView) ClusterIPs(name types.NamespacedName) (ips []netip.Addr) {
	if service := v.services.Objects[name]; service != nil {
		for _, text := range service.Spec.ClusterIPs {
			if ip, err := netip.ParseAddr(text); err == nil {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// TargetPorts returns the gateway's ports that any EndpointSlice still leads to.
func (v ImportsView) TargetPorts() map[uint16]bool {
	ports := map[uint16]bool{}
	for _, slice := range v.slices.Objects {
		for _, port := range slice.Ports {
			ports[uint16(ptr.Deref(port.Port, 0))] = true
		}
	}
	return ports
}

// Plan returns a job for each Service that differs from what is wanted. Unless withSlices is set, the EndpointSlices of wanted
// Services are not changed. Calls must not overlap.
func (v ImportsView) Plan(wanted []discovery.Objects, withSlices bool) Jobs {
	plans := map[types.NamespacedName]*servicePlan{}
	planOf := func(name types.NamespacedName) *servicePlan {
		if plans[name] == nil {
			plans[name] = &servicePlan{ImportsView: v, name: name, withSlices: withSlices}
		}
		return plans[name]
	}
	for _, want := range wanted {
		planOf(listwatch.NameOf(want.Service)).want = want
	}
	for name := range v.services.Objects {
		planOf(name)
	}
	for _, slice := range v.slices.Objects {
		plan := planOf(types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]})
		plan.haveSlices = append(plan.haveSlices, slice)
	}

	jobs, settled := Jobs{}, make(map[uint64]bool, len(plans))
	for name, plan := range plans {
		fingerprint := plan.fingerprint()
		switch err := cmp.Or(v.services.Err(name.Namespace), v.slices.Err(name.Namespace)); {
		case errors.Is(err, listwatch.ErrNotListed):
		case v.owner.settled[fingerprint] || plan.done():
			settled[fingerprint] = true
		case err != nil:
			jobs[name] = func(context.Context, bool) error { return err }
		default:
			jobs[name] = plan.write
		}
	}
	v.owner.settled = settled
	return jobs
}

// Disconnect replaces the jobs of Services that have no port for now, so that they stay but lose their EndpointSlices.
func (v ImportsView) Disconnect(jobs Jobs, names map[types.NamespacedName]bool) {
	plans := map[types.NamespacedName]*servicePlan{}
	for name := range names {
		plans[name] = &servicePlan{ImportsView: v}
		delete(jobs, name)
	}
	for _, slice := range v.slices.Objects {
		name := types.NamespacedName{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		if plan := plans[name]; plan != nil {
			plan.haveSlices = append(plan.haveSlices, slice)
			jobs[name] = func(ctx context.Context, _ bool) error { return plan.deleteSlices(ctx, nil) }
		}
	}
}

type servicePlan struct {
	ImportsView
	name       types.NamespacedName
	want       discovery.Objects // zero if the Service must be deleted
	withSlices bool
	haveSlices []*discoveryv1.EndpointSlice
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint covers all that done depends on.
func (p *servicePlan) fingerprint() uint64 {
	var h maphash.Hash
	h.SetSeed(fingerprintSeed)
	addWanted := func(object interface{ Marshal() ([]byte, error) }) {
		encoded, _ := object.Marshal() // no field can fail to marshal
		maphash.WriteComparable(&h, string(encoded))
	}
	addExisting := func(object metav1.Object) {
		maphash.WriteComparable(&h, [2]string{string(object.GetUID()), object.GetResourceVersion()})
	}
	maphash.WriteComparable(&h, p.withSlices)
	if p.want.Service != nil {
		addWanted(p.want.Service)
	}
	for _, slice := range p.want.Slices {
		addWanted(slice)
	}
	if have := p.services.Objects[p.name]; have != nil {
		addExisting(have)
	}
	slices.SortFunc(p.haveSlices, func(a, b *discoveryv1.EndpointSlice) int { return cmp.Compare(a.Name, b.Name) })
	for _, slice := range p.haveSlices {
		addExisting(slice)
	}
	return h.Sum64()
}

// mustDelete is also true for a Service that is to become headless or the reverse, as that cannot be changed. It is then made anew.
func (p *servicePlan) mustDelete() bool {
	have, isHeadless := p.services.Objects[p.name], func(s *corev1.Service) bool { return s.Spec.ClusterIP == corev1.ClusterIPNone }
	return p.want.Service == nil || have != nil && isHeadless(have) != isHeadless(p.want.Service)
}

func (p *servicePlan) done() bool {
	if p.mustDelete() || !p.owner.services.UpToDate(p.services, p.want.Service) {
		return false
	}
	differs := func(want *discoveryv1.EndpointSlice) bool { return !p.owner.slices.UpToDate(p.slices, want) }
	return !p.withSlices || len(p.haveSlices) == len(p.want.Slices) && !slices.ContainsFunc(p.slicesOf(p.services.Objects[p.name]), differs)
}

// slicesOf makes the Service the owner of the wanted slices, so that Kubernetes deletes them with it.
func (p *servicePlan) slicesOf(service *corev1.Service) []*discoveryv1.EndpointSlice {
	for _, slice := range p.want.Slices {
		slice.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: service.Name, UID: service.UID}}
	}
	return p.want.Slices
}

func (p *servicePlan) write(ctx context.Context, isRetry bool) error {
	if p.mustDelete() {
		err := p.deleteSlices(ctx, nil)
		if service := p.services.Objects[p.name]; service != nil && err == nil {
			err = p.owner.services.Delete(ctx, service)
		}
		return err
	}
	services := *p.owner.services
	if p.want.FromPeer {
		services.Adopt = nil
	}
	service, err := services.Ensure(ctx, p.services, p.want.Service, isRetry)
	if errors.As(err, new(ForeignError)) {
		return errors.Join(err, p.deleteSlices(ctx, nil))
	} else if !wasWritten(err) || !p.withSlices {
		return err
	}
	for _, slice := range p.slicesOf(service) {
		_, sliceErr := p.owner.slices.Ensure(ctx, p.slices, slice, isRetry)
		if !wasWritten(sliceErr) {
			return sliceErr
		}
		err = cmp.Or(err, sliceErr)
	}
	return cmp.Or(p.deleteSlices(ctx, p.want.Slices), err)
}

func (p *servicePlan) deleteSlices(ctx context.Context, except []*discoveryv1.EndpointSlice) (err error) {
	for _, slice := range p.haveSlices {
		if !slices.ContainsFunc(except, func(want *discoveryv1.EndpointSlice) bool { return want.Name == slice.Name }) {
			err = errors.Join(err, p.owner.slices.Delete(ctx, slice))
		}
	}
	return err
}
