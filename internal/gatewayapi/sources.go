package gatewayapi

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
	"github.com/postern-dev/postern/internal/gatewayapi/routing"
	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// sources are the caches that a translation reads.
type sources struct {
	controller *Controller
	runs       []func(context.Context)

	classes    *listwatch.Cache[*gatewayv1.GatewayClass]
	gateways   *listwatch.Cache[*gatewayv1.Gateway]
	httpRoutes *listwatch.Cache[*gatewayv1.HTTPRoute]
	tcpRoutes  *listwatch.Cache[*gatewayv1.TCPRoute]
	grants     *listwatch.Cache[*gatewayv1.ReferenceGrant]
	namespaces *listwatch.Cache[*corev1.Namespace]
	services   *listwatch.Cache[*corev1.Service]
	slices     *listwatch.Cache[*discoveryv1.EndpointSlice]
	configMaps *listwatch.Cache[*corev1.ConfigMap]
	secrets    map[string]secretsOf // by namespace; only translate uses it

	checker  haproxy.CertificateChecker
	refusals map[string]string // the checker's last result

	// last determines which Services are relevant. It is nil during a translation, when any Service may be.
	last atomic.Pointer[routing.Output]
}

type secretsOf struct {
	*listwatch.Cache[*corev1.Secret]
	stop context.CancelFunc
}

func follow[O listwatch.Object, L runtime.Object](s *sources, resource string, client listwatch.Client[L],
	matters func(was, now O) bool) *listwatch.Cache[O] {
	cache := listwatch.NewCache[O](resource, client, labels.Everything(), s.controller.conf.Log, s.controller.outdate)
	cache.Matters = matters
	s.runs = append(s.runs, cache.Run)
	return cache
}

// specChanged ignores updates that change only the status, most of which postern wrote itself.
func specChanged[O listwatch.Object](was, now O) bool {
	return was.GetGeneration() != now.GetGeneration() || was.GetUID() != now.GetUID()
}

func newSources(c *Controller) *sources {
	s := &sources{controller: c, secrets: map[string]secretsOf{}, checker: haproxy.CertificateChecker{Dir: c.conf.RunDir}}
	api, core, own, all := c.conf.Gateways, c.conf.Clientset.CoreV1(), c.conf.Own.Namespace, metav1.NamespaceAll
	s.classes = follow(s, "gatewayclasses", api.GatewayClasses(), specChanged[*gatewayv1.GatewayClass])
	s.gateways = follow(s, "gateways", api.Gateways(own), specChanged[*gatewayv1.Gateway])
	s.httpRoutes = follow(s, "httproutes", api.HTTPRoutes(all), specChanged[*gatewayv1.HTTPRoute])
	s.tcpRoutes = follow(s, "tcproutes", api.TCPRoutes(all), specChanged[*gatewayv1.TCPRoute])
	s.grants = follow(s, "referencegrants", api.ReferenceGrants(all), specChanged[*gatewayv1.ReferenceGrant])
	s.namespaces = follow(s, "namespaces", core.Namespaces(), func(was, now *corev1.Namespace) bool {
		return !maps.Equal(was.Labels, now.Labels)
	})
	s.configMaps = follow(s, "configmaps", core.ConfigMaps(own), func(was, now *corev1.ConfigMap) bool {
		return !maps.Equal(was.Data, now.Data)
	})
	s.services = follow(s, "services", core.Services(all), func(_, now *corev1.Service) bool { return s.reads(listwatch.NameOf(now)) })
	s.slices = follow(s, "endpointslices", c.conf.Clientset.DiscoveryV1().EndpointSlices(all), func(was, now *discoveryv1.EndpointSlice) bool {
		return s.reads(routing.ServiceOf(was)) || s.reads(routing.ServiceOf(now))
	})
	return s
}

func (s *sources) start(ctx context.Context, wg *sync.WaitGroup) {
	for _, run := range s.runs {
		wg.Go(func() { run(ctx) })
	}
}

func (s *sources) reads(service types.NamespacedName) bool {
	last := s.last.Load()
	return last == nil || last.Reads(service)
}

// take returns the last known objects even while the API server is unreachable. It sets unsynced if they were never listed.
func take[O listwatch.Object](cache *listwatch.Cache[O], unsynced *error) routing.Objects[O] {
	objects, err := cache.Objects()
	if !cache.Listed() && *unsynced == nil {
		*unsynced = err
	}
	return objects
}

// translate fails until every kind has been listed.
func (s *sources) translate(ctx context.Context, wg *sync.WaitGroup, previous *routing.Output) (*routing.Output, error) {
	s.last.Store(nil)
	var unsynced, noTCPRoutes error
	in := routing.Input{
		ControllerName: s.controller.conf.ControllerName, Own: s.controller.conf.Own, Previous: previous,
		Classes: take(s.classes, &unsynced), Gateways: take(s.gateways, &unsynced), HTTPRoutes: take(s.httpRoutes, &unsynced),
		TCPRoutes: take(s.tcpRoutes, &noTCPRoutes), Grants: take(s.grants, &unsynced), Namespaces: take(s.namespaces, &unsynced),
		Services: take(s.services, &unsynced), Slices: take(s.slices, &unsynced), ConfigMaps: take(s.configMaps, &unsynced),
		Secrets: routing.Objects[*corev1.Secret]{},
	}
	if unsynced == nil && !apierrors.IsNotFound(noTCPRoutes) { // older CRD bundles have no TCPRoute
		unsynced = noTCPRoutes
	}
	if unsynced != nil {
		return nil, unsynced
	}
	for _, cache := range s.secrets {
		secrets, err := cache.Objects()
		maps.Copy(in.Secrets, secrets)
		if errors.Is(err, listwatch.ErrNotListed) {
			return nil, err
		}
	}
	out := s.translateAndCheck(ctx, in)
	s.last.Store(out)
	if s.followSecrets(ctx, wg, out.SecretNamespaces) { // wait for the new Secrets, or listeners would fail briefly
		return nil, listwatch.ErrNotListed
	}
	return out, nil
}

// translateAndCheck returns a translation whose listeners have no certificate that HAProxy refuses.
func (s *sources) translateAndCheck(ctx context.Context, in routing.Input) *routing.Output {
	in.Refusals = s.refusals
	out := routing.Translate(in)
	refusals, err := s.checker.Refusals(ctx, out.Certificates())
	if err != nil && ctx.Err() == nil {
		s.controller.conf.Log.Error(err, "new certificates are used unchecked")
	}
	if maps.Equal(refusals, s.refusals) {
		return out
	}
	s.refusals = refusals
	in.Refusals, in.Previous = refusals, out
	return routing.Translate(in)
}

// followSecrets watches Secrets only in the namespaces that listeners refer to, and reports whether it started a new watch.
func (s *sources) followSecrets(ctx context.Context, wg *sync.WaitGroup, namespaces map[string]bool) (began bool) {
	for namespace, cache := range s.secrets {
		if !namespaces[namespace] {
			cache.stop()
			delete(s.secrets, namespace)
		}
	}
	for namespace := range namespaces {
		if _, follows := s.secrets[namespace]; !follows {
			conf := s.controller.conf
			cache := listwatch.NewCache[*corev1.Secret]("secrets", conf.Clientset.CoreV1().Secrets(namespace), labels.Everything(),
				conf.Log.WithValues("namespace", namespace), s.controller.outdate)
			cache.Fields = "type=" + string(corev1.SecretTypeTLS) // no other Secret is ever read into this process
			ctx, stop := context.WithCancel(ctx)
			s.secrets[namespace], began = secretsOf{cache, stop}, true
			wg.Go(func() { cache.Run(ctx) })
		}
	}
	return began
}
