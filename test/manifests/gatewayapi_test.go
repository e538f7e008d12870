package manifests

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestGatewayAPIBesideTheBaseIsRestrictedAndCannotReadTheIdentity(t *testing.T) {
	t.Parallel()
	const name = "postern-gateway-api"
	ns := restrictedNamespace(t)
	admin, client := ns.Cluster.Admin, ns.Cluster.Client
	testbed.MustRun(t, admin.Kubectl(t, "apply", "--filename", testbed.RepoPath("test", "manifests", "testdata", "gatewayclass-crd.yaml")))
	testbed.Eventually(t, "the CRD is served", func() bool {
		return testbed.Run(t, admin.Kubectl(t, "get", "gatewayclasses")).Wait() == 0
	})
	testbed.MustRun(t, admin.Kubectl(t, "apply", "--kustomize", ns.Overlay(t, testbed.RepoPath("manifests", "base"), "gateway-api")))

	deployment, err := client.AppsV1().Deployments(ns.Name).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	installation := &testbed.Installation{Namespace: ns, Deployment: deployment, Account: ns.ServiceAccount(t, name)}
	assertAdmitted(t, installation)
	service, err := client.CoreV1().Services(ns.Name).Get(t.Context(), name, metav1.GetOptions{})
	must(t, err)
	assertSelects(t, "the Service", service.Spec.Selector, installation.NewPod(t))

	can := func(verb, resource, name string) bool {
		return installation.Account.Can(t, authorizationv1.ResourceAttributes{Namespace: ns.Name, Verb: verb, Resource: resource, Name: name})
	}
	testbed.Eventually(t, "both roles have taken effect", func() bool {
		return can("list", "configmaps", "") && can("list", "services", "")
	})
	for _, verb := range []string{"get", "list", "watch"} {
		if can(verb, "secrets", "postern-identity") {
			t.Errorf("%s may %s the SSH identity", name, verb)
		}
	}
}
