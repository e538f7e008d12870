package controllers

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/ownservice"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/reload"
)

const (
	// A load balancer that has a host name can change its addresses without any event.
	balancerLookupInterval = 30 * time.Second
	balancerLookupTimeout  = 5 * time.Second
	// The interfaces are listed periodically, because a machine can join a network or a VPN.
	ownAddressInterval = 5 * time.Second
)

func (r *RuntimeController) noteOwnAddresses() {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		r.conf.Logger.Error(err, "cannot list this machine's addresses")
		return
	}
	var own []netip.Addr
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	r.state.SetGatewayAddrs("the gateway's addresses", func(s *access.GatewayAddrs) { s.Own = own })()
}

// followOwnService excludes the gateway's Service from wildcard grants, and derives the public address from it. While the watch is
// broken, the last known Service is used.
func (r *RuntimeController) followOwnService(ctx context.Context) {
	if r.conf.Clientset == nil || r.conf.ServiceName == "" {
		return
	}
	loop := reload.NewLoop()
	client := r.conf.Clientset.CoreV1().Services(r.conf.Namespace)
	cache := listwatch.NewCache[*corev1.Service]("services", client, labels.Everything(), r.conf.Logger, loop.Kick)
	cache.Fields = fields.OneTermEqualSelector(metav1.ObjectNameField, r.conf.ServiceName).String()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { cache.Run(ctx) })

	var balancers ownservice.Hosts
	loop.RunEvery(ctx, balancerLookupInterval, func() {
		services, _ := cache.Objects() // the cache logs its own errors
		service := cmp.Or(services[types.NamespacedName{Namespace: r.conf.Namespace, Name: r.conf.ServiceName}], &corev1.Service{})
		r.noteOwnService(service, balancers) // first, so that slow DNS does not delay the other addresses
		balancers = r.lookUpBalancers(ctx, service, balancers)
		r.noteOwnService(service, balancers)
	})
}

func (r *RuntimeController) noteOwnService(service *corev1.Service, balancers ownservice.Hosts) {
	addresses := ownservice.Addresses(service, balancers)
	r.state.SetGatewayAddrs("the gateway's Service", func(s *access.GatewayAddrs) { s.Service = addresses })()
	r.serviceAddress.Set(ownservice.PublicAddress(service, r.conf.NodeAddress))
}

// publicAddress returns where clients reach the gateway, or "" if that is unknown.
func (r *RuntimeController) publicAddress() string {
	return cmp.Or(r.conf.PublicAddress, r.serviceAddress.Get())
}

// lookUpBalancers resolves the load balancer's host names. A name that fails keeps its previous addresses.
func (r *RuntimeController) lookUpBalancers(ctx context.Context, service *corev1.Service, last ownservice.Hosts) ownservice.Hosts {
	ctx, cancel := context.WithTimeout(ctx, balancerLookupTimeout)
	defer cancel()
	found := ownservice.Hosts{}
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
