package manifests

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/test/testbed"
)

func TestHTTPFactsIsRestrictedApartFromTheGatewayAndKeepsItsFacts(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	gateway, overlay := ns.Install(t).Deployment, ns.Overlay(t, testbed.RepoPath("manifests", "base"), "http-facts")
	build(t, overlay)
	testbed.MustRun(t, ns.Cluster.Admin.Kubectl(t, "apply", "--kustomize", overlay))

	deployment, err := ns.Cluster.Client.AppsV1().Deployments(ns.Name).Get(t.Context(), "postern-http-facts", metav1.GetOptions{})
	must(t, err)
	assertAdmitted(t, &testbed.Installation{Namespace: ns, Deployment: deployment})
	service, err := ns.Cluster.Client.CoreV1().Services(ns.Name).Get(t.Context(), "postern", metav1.GetOptions{})
	must(t, err)
	for _, selector := range []labels.Set{service.Spec.Selector, gateway.Spec.Selector.MatchLabels} {
		if selector.AsSelector().Matches(labels.Set(deployment.Spec.Template.Labels)) {
			t.Errorf("the gateway's selector %v matches the extension", selector)
		}
	}

	ns.Edit(t, "facts-oncall", func(cm *corev1.ConfigMap) { cm.Data = map[string]string{"facts": "{}"} })
	testbed.MustRun(t, ns.Cluster.Admin.Kubectl(t, "apply", "--kustomize", overlay))
	if cm, err := ns.ConfigMaps().Get(t.Context(), "facts-oncall", metav1.GetOptions{}); err != nil || cm.Data == nil {
		t.Errorf("applying again wiped the facts (%v)", err)
	}
}
