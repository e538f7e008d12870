package netpol

import (
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestGatewayAPIPodsAreAdmittedOnlyToTheirBackendsAndOnlyFromTheirNamespace(t *testing.T) {
	in := newInput(guarded("web"), guarded("db"), newService("open")).importing("api", 10001)
	in.GatewayAPINamespace = "edge"
	for namespace, backends := range map[string]string{"edge": "shop/web:443,shop/api:80,shop/open:80,junk", "impostor": "shop/db:80"} {
		service := newService("haproxy", configmap.BackendsAnnotation, backends)
		service.Namespace = namespace
		in.Services[types.NamespacedName{Namespace: namespace, Name: service.Name}] = service
	}
	policies, _, err := Build(in)
	if err != nil {
		t.Fatal(err)
	}
	var admitted []string
	for _, policy := range policies {
		for _, rule := range policy.Spec.Ingress {
			if len(rule.From) > 0 && rule.From[0].PodSelector.MatchLabels["app"] == "haproxy" {
				for _, port := range rule.Ports {
					admitted = append(admitted,
						fmt.Sprint(rule.From[0].NamespaceSelector.MatchLabels, " to ", policy.Spec.PodSelector.MatchLabels["app"], ":", port.Port))
				}
			}
		}
	}
	const edge = "map[kubernetes.io/metadata.name:edge]"
	if want := []string{edge + " to postern:10001", edge + " to web:443"}; !slices.Equal(admitted, want) {
		t.Errorf("admitted %q, want %q", admitted, want)
	}
}
