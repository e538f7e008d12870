package manifests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestTheIngressAndTheRouteLeadToTheWebPortWhichNoLoadBalancerExposes(t *testing.T) {
	t.Parallel()
	installCRDs(t)
	for component, c := range map[string]struct{ kind, fields, want string }{
		"ingress":    {"ingress", "{..path} {..service.name} {..service.port.name}", "/ssh postern-web web"},
		"http-route": {"httproute", "{..path.value} {..backendRefs[0].name} {..backendRefs[0].port}", "/ssh postern-web 8022"},
	} {
		t.Run(component, func(t *testing.T) {
			t.Parallel()
			ns := restrictedNamespace(t)
			installation := ns.Install(t, "load-balancer", component)
			get := ns.Cluster.Admin.Kubectl(t, "get", c.kind, "postern", "--namespace", ns.Name, "--output", "jsonpath="+c.fields)
			if got := strings.TrimSpace(testbed.MustRun(t, get)); got != c.want {
				t.Errorf("it leads to %q, want %q", got, c.want)
			}

			services, pod := ns.Cluster.Client.CoreV1().Services(ns.Name), installation.NewPod(t)
			web, err := services.Get(t.Context(), "postern-web", metav1.GetOptions{})
			must(t, err)
			assertSelects(t, "the Service", web.Spec.Selector, pod)
			port := web.Spec.Ports[0]
			declared := corev1.ContainerPort{Name: port.TargetPort.StrVal, ContainerPort: port.Port, Protocol: corev1.ProtocolTCP}
			if port.Name != "web" || port.Port != 8022 || !slices.Contains(pod.Spec.Containers[0].Ports, declared) ||
				!slices.Contains(installation.Command(t, pod).Env, fmt.Sprint("POSTERN_WEB_LISTEN=:", port.Port)) {
				t.Errorf("the gateway does not listen at %+v", port)
			}
			public, err := services.Get(t.Context(), "postern", metav1.GetOptions{})
			must(t, err)
			if web.Spec.ClusterIP != corev1.ClusterIPNone || len(public.Spec.Ports) != 1 {
				t.Error("the web port has an address other than the pods'")
			}
		})
	}
}
