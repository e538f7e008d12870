package gatewayapi

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayfake "sigs.k8s.io/gateway-api/pkg/client/clientset/versioned/typed/apis/v1/fake"
	"sigs.k8s.io/yaml"

	"github.com/postern-dev/postern/internal/kube/listwatch"
)

// A rig is a Controller without HAProxy, on fake API servers. Use it under synctest.
type rig struct {
	*Controller
	t    *testing.T
	wg   sync.WaitGroup
	core *fake.Clientset
	api  *gatewayfake.FakeGatewayV1
}

type creator[T any] interface {
	Create(context.Context, *T, metav1.CreateOptions) (*T, error)
}

func create[T any](t *testing.T, client creator[T], manifest string) {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(manifest), object); err != nil {
		t.Fatal(err)
	}
	if _, err := client.Create(t.Context(), object, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
}

// newRig has a class and the Gateway main, in the namespace edge.
func newRig(t *testing.T, listener string) *rig {
	scheme := runtime.NewScheme()
	if err := gatewayv1.Install(scheme); err != nil {
		t.Fatal(err)
	}
	tracker := clienttesting.NewObjectTracker(scheme, serializer.NewCodecFactory(scheme).UniversalDecoder())
	r := &rig{t: t, core: fake.NewSimpleClientset(), api: &gatewayfake.FakeGatewayV1{Fake: &clienttesting.Fake{}}}
	r.api.AddReactor("*", "*", clienttesting.ObjectReaction(tracker))
	r.api.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		w, err := tracker.Watch(action.GetResource(), action.GetNamespace())
		return true, w, err
	})
	r.Controller = New(Config{
		Clientset: r.core, Gateways: r.api, ControllerName: DefaultControllerName, Own: types.NamespacedName{Namespace: "edge", Name: "own"},
	})
	create(t, r.core.CoreV1().Services("edge"), "{metadata: {name: own}, spec: {selector: {app: own}}}")
	create(t, r.api.GatewayClasses(), "{metadata: {name: class}, spec: {controllerName: "+DefaultControllerName+"}}")
	create(t, r.api.Gateways("edge"), "{metadata: {name: main}, spec: {gatewayClassName: class, listeners: ["+listener+"]}}")
	return r
}

func (r *rig) start() {
	r.t.Cleanup(r.wg.Wait)
	r.sources.start(r.t.Context(), &r.wg)
	r.wg.Go(func() { r.writer.run(r.t.Context(), &r.wg) })
	synctest.Wait()
}

// translate hands a new translation to the writer, as if HAProxy had answered with notServed, and lets the writer finish.
func (r *rig) translate(notServed error) error {
	out, err := r.sources.translate(r.t.Context(), &r.wg, nil)
	if err == nil {
		r.last.Store(&translation{out, notServed})
		r.writer.loop.Kick()
	}
	time.Sleep(time.Second) // of synctest's clock
	return err
}

func (r *rig) mustTranslate(notServed error) {
	r.t.Helper()
	if err := r.translate(notServed); err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) hasService() bool {
	_, err := r.core.CoreV1().Services("edge").Get(r.t.Context(), "gateway-main", metav1.GetOptions{})
	return err == nil
}

func (r *rig) gatewayStatus() gatewayv1.GatewayStatus {
	r.t.Helper()
	gateway, err := r.api.Gateways("edge").Get(r.t.Context(), "main", metav1.GetOptions{})
	if err != nil {
		r.t.Fatal(err)
	}
	return gateway.Status
}

const httpListener = "{name: web, port: 80, protocol: HTTP}"

func TestOnlyTheLeaderWritesServicesAndStatuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, httpListener)
		r.start()
		for _, leading := range []bool{false, true} {
			r.Lead(leading)
			r.mustTranslate(nil)
			accepted := meta.IsStatusConditionTrue(r.gatewayStatus().Conditions, "Accepted")
			if r.hasService() != leading || accepted != leading {
				t.Errorf("leading is %t, but the Service exists: %t, and the Gateway is accepted: %t", leading, r.hasService(), accepted)
			}
		}
	})
}

func TestAListenerIsProgrammedOnlyWhileHAProxyServesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, httpListener)
		r.start()
		r.Lead(true)
		r.mustTranslate(nil) // creates the Service, which the listener waits for
		for _, notServed := range []error{nil, errors.New("a port is busy"), nil} {
			r.mustTranslate(notServed)
			got := meta.FindStatusCondition(r.gatewayStatus().Listeners[0].Conditions, "Programmed")
			if (got.Status == metav1.ConditionTrue) != (notServed == nil) || notServed != nil && got.Message != notServed.Error() {
				t.Errorf("HAProxy's error is %v, and the condition is %v", notServed, got)
			}
		}
	})
}

func TestARouteKeepsOtherControllersStatusesAndLosesItsObsoleteOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, httpListener)
		create(t, r.api.HTTPRoutes("edge"), `
metadata: {name: web}
spec: {parentRefs: [{name: main}]}
status:
  parents:
  - {parentRef: {name: foreign}, controllerName: example.com/other}
  - {parentRef: {name: obsolete}, controllerName: postern.dev/gateway}
  - {parentRef: {name: elsewhere, namespace: other}, controllerName: postern.dev/gateway}
`)
		r.start()
		r.Lead(true)
		r.mustTranslate(nil)
		route, err := r.api.HTTPRoutes("edge").Get(t.Context(), "web", metav1.GetOptions{})
		if err != nil {
			t.Fatal(err)
		}
		var got []gatewayv1.ObjectName
		for _, parent := range route.Status.Parents {
			got = append(got, parent.ParentRef.Name)
		}
		if want := []gatewayv1.ObjectName{"foreign", "elsewhere", "main"}; !slices.Equal(got, want) {
			t.Errorf("the route has statuses for %v, want %v", got, want)
		}
	})
}

func TestTranslationWaitsForEveryKindExceptAMissingTCPRouteCRD(t *testing.T) {
	notFound := apierrors.NewNotFound(gatewayv1.Resource("any"), "")
	for _, c := range []struct {
		resource   string
		err        error
		translates bool
	}{
		{"tcproutes", notFound, true},
		{"tcproutes", errors.New("unreachable"), false},
		{"httproutes", notFound, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, httpListener)
			r.api.PrependReactor("list", c.resource, func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, c.err })
			r.start()
			if err := r.translate(nil); (err == nil) != c.translates {
				t.Errorf("listing %s fails with %q, and translating returns %v", c.resource, c.err, err)
			}
		})
	}
}

func TestOnlyTLSSecretsAreReadAndOnlyWhereAListenerRefersToThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "{name: web, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}}")
		r.start()
		if err := r.translate(nil); !errors.Is(err, listwatch.ErrNotListed) {
			t.Errorf("before the Secrets are listed, translating returns %v", err)
		}
		r.mustTranslate(nil)
		var got []string
		for _, action := range r.core.Actions() {
			if list, ok := action.(clienttesting.ListAction); ok && action.Matches("list", "secrets") {
				got = append(got, "list "+action.GetNamespace()+" "+list.GetListRestrictions().Fields.String())
			} else if w, ok := action.(clienttesting.WatchAction); ok && action.Matches("watch", "secrets") {
				got = append(got, "watch "+action.GetNamespace()+" "+w.GetWatchRestrictions().Fields.String())
			}
		}
		if want := []string{"list edge type=kubernetes.io/tls", "watch edge type=kubernetes.io/tls"}; !slices.Equal(got, want) {
			t.Errorf("the requests for Secrets are %q, want %q", got, want)
		}
	})
}

func TestAServiceKeepsItsNodePortsUnlessItBecomesAClusterIP(t *testing.T) {
	for serviceType, want := range map[corev1.ServiceType]int32{corev1.ServiceTypeLoadBalancer: 30080, corev1.ServiceTypeClusterIP: 0} {
		service := &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80, NodePort: 30080}}}}
		overlayService(service, &corev1.Service{Spec: corev1.ServiceSpec{Type: serviceType, Ports: []corev1.ServicePort{{Port: 80}}}})
		if got := service.Spec.Ports[0].NodePort; got != want {
			t.Errorf("as a %s, the Service has the node port %d, want %d", serviceType, got, want)
		}
	}
}
