package controllers

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/reload"
)

const (
	// A load balancer that has a host name changes its addresses with no event to tell of it.
	balancerLookupInterval = 30 * time.Second
	balancerLookupTimeout  = 5 * time.Second
)

// hostAddresses are the addresses of host names.
type hostAddresses map[string][]netip.Addr

// followOwnService keeps wildcard grants away from the gateway's Service, and learns from it
// where clients reach the gateway. While the watch is broken, the last known Service holds.
func (r *RuntimeController) followOwnService(ctx context.Context) {
	if r.conf.Clientset == nil || r.conf.ServiceName == "" {
		return
	}
	loop := reload.NewLoop()
	client := namedService{r.conf.Clientset.CoreV1().Services(r.conf.Namespace), r.conf.ServiceName}
	cache := listwatch.NewCache[*corev1.Service]("services", client, labels.Everything(), r.conf.Logger, loop.Kick)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { cache.Run(ctx) })

	var balancers hostAddresses
	loop.RunEvery(ctx, balancerLookupInterval, func() {
		services, _ := cache.Objects() // the cache logs its own errors
		service := cmp.Or(services[types.NamespacedName{Namespace: r.conf.Namespace, Name: r.conf.ServiceName}], &corev1.Service{})
		r.noteOwnService(service, balancers) // first, so that slow DNS does not delay the other addresses
		balancers = r.lookUpBalancers(ctx, service, balancers)
		r.noteOwnService(service, balancers)
	})
}

func (r *RuntimeController) noteOwnService(service *corev1.Service, balancers hostAddresses) {
	addresses := serviceAddresses(service, balancers)
	r.state.SetGatewayAddrs("the gateway's Service", func(s *access.GatewayAddrs) { s.Service = addresses })()
	r.serviceAddress.Set(publicAddressOf(service, r.conf.NodeAddress))
}

// publicAddress returns where clients reach the gateway, or "" if nothing tells.
func (r *RuntimeController) publicAddress() string {
	return cmp.Or(r.conf.PublicAddress, r.serviceAddress.Get())
}

// lookUpBalancers resolves the load balancer's host names. One that fails keeps its last addresses.
func (r *RuntimeController) lookUpBalancers(ctx context.Context, service *corev1.Service, last hostAddresses) hostAddresses {
	ctx, cancel := context.WithTimeout(ctx, balancerLookupTimeout)
	defer cancel()
	found := hostAddresses{}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.Hostname == "" {
			continue
		}
		ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", ingress.Hostname)
		if err != nil {
			r.conf.Logger.Error(err, "cannot resolve the gateway's load balancer", "hostname", ingress.Hostname)
			ips = last[ingress.Hostname]
		}
		found[ingress.Hostname] = ips
	}
	return found
}

// serviceAddresses lists all that leads to a Service.
func serviceAddresses(service *corev1.Service, balancers hostAddresses) access.ServiceAddresses {
	external := parseAddresses(service.Spec.ExternalIPs...)
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		external = slices.Concat(external, parseAddresses(ingress.IP), balancers[ingress.Hostname])
	}
	addresses := access.ServiceAddresses{ClusterIPs: parseAddresses(service.Spec.ClusterIPs...)}
	for _, port := range service.Spec.Ports {
		for _, ip := range external {
			addresses.External = append(addresses.External, netip.AddrPortFrom(ip.Unmap(), uint16(port.Port)))
		}
		if port.NodePort != 0 {
			addresses.NodePorts = append(addresses.NodePorts, uint16(port.NodePort))
		}
	}
	slices.SortFunc(addresses.External, netip.AddrPort.Compare) // DNS rotates its answers
	return addresses
}

// parseAddresses skips what is no address, such as the "None" of a headless Service.
func parseAddresses(texts ...string) []netip.Addr {
	var ips []netip.Addr
	for _, text := range texts {
		if ip, err := netip.ParseAddr(text); err == nil {
			ips = append(ips, ip.Unmap())
		}
	}
	return ips
}

// publicAddressOf returns where a Service's SSH port is reached from outside the cluster, or "".
func publicAddressOf(service *corev1.Service, nodeAddress string) string {
	if len(service.Spec.Ports) == 0 {
		return ""
	}
	named := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == "ssh" })
	port := service.Spec.Ports[max(named, 0)]
	join := func(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if host := cmp.Or(ingress.Hostname, ingress.IP); host != "" {
			return join(host, port.Port)
		}
	}
	switch {
	case len(service.Spec.ExternalIPs) > 0:
		return join(service.Spec.ExternalIPs[0], port.Port)
	case port.NodePort != 0 && nodeAddress != "":
		return join(nodeAddress, port.NodePort)
	}
	return ""
}

// namedService lists and watches one Service, and so none of the imports beside it.
type namedService struct {
	services typedcorev1.ServiceInterface
	name     string
}

func (n namedService) List(ctx context.Context, options metav1.ListOptions) (*corev1.ServiceList, error) {
	return n.services.List(ctx, n.narrow(options))
}

func (n namedService) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	return n.services.Watch(ctx, n.narrow(options))
}

func (n namedService) narrow(options metav1.ListOptions) metav1.ListOptions {
	options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, n.name).String()
	return options
}
