package manifests

import (
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/test/testbed"
)

func TestTheShippedTokenCannotWriteAConfigMap(t *testing.T) {
	t.Parallel()
	// The second has the widest rights of all that is shipped.
	for _, dir := range []string{"base", "overlays/ferry"} {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			ns := restrictedNamespace(t)
			account := ns.InstallFrom(t, ns.Overlay(t, testbed.RepoPath("manifests", dir))).Account
			grant := testbed.Allows("grant", "alice: {dial: [db:1]}")
			ns.Apply(t, grant)

			ctx, configMaps := t.Context(), account.Client(t).CoreV1().ConfigMaps(ns.Name)
			_, err := configMaps.List(ctx, metav1.ListOptions{})
			must(t, err)
			results := map[string]error{}
			_, results["create"] = configMaps.Create(ctx, testbed.Allows("another", ""), metav1.CreateOptions{})
			_, results["update"] = configMaps.Update(ctx, grant, metav1.UpdateOptions{})
			_, results["patch"] = configMaps.Patch(ctx, grant.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
			results["delete"] = configMaps.Delete(ctx, grant.Name, metav1.DeleteOptions{})
			results["deletecollection"] = configMaps.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{})
			for verb, err := range results {
				if !apierrors.IsForbidden(err) {
					t.Errorf("%s: got %v, want it forbidden", verb, err)
				}
			}
		})
	}
}

func TestTheBaseGrantsNoOtherSecretAndNoOtherNamespace(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	account := ns.Install(t).Account
	for _, action := range []authorizationv1.ResourceAttributes{
		{Namespace: ns.Name, Verb: "get", Resource: "secrets", Name: "another"},
		{Namespace: ns.Name, Verb: "list", Resource: "secrets"},
		{Namespace: ns.Name, Verb: "create", Resource: "secrets"},
		{Namespace: "default", Verb: "list", Resource: "configmaps"},
		{Namespace: "default", Verb: "create", Resource: "services"},
	} {
		if account.Can(t, action) {
			t.Errorf("the gateway may %s %s in %s", action.Verb, action.Resource, action.Namespace)
		}
	}
}

func TestImportAnywhereLetsAnImportLandInAnotherNamespace(t *testing.T) {
	t.Parallel()
	installation := restrictedNamespace(t).Install(t, "import-anywhere")
	installation.Start(t, installation.NewPod(t))
	assertImports(t, installation.Namespace, restrictedNamespace(t))
}

// assertImports fails the test unless the gateway of home can make a Service in shop.
func assertImports(t *testing.T, home, shop *testbed.Namespace) {
	t.Helper()
	home.Apply(t, testbed.ConfigMap("import", "service", map[string]string{
		"import_service_name":      "postgres",
		"import_service_namespace": shop.Name,
		"ports":                    `[{"port": 5432, "targetPort": 10001}]`,
	}))
	testbed.Eventually(t, "the Service exists", func() bool {
		_, err := shop.Cluster.Client.CoreV1().Services(shop.Name).Get(t.Context(), "postgres", metav1.GetOptions{})
		return err == nil
	})
}

func TestWhoeverMayWriteSlicesHasTheRightThatOpenShiftAsksFor(t *testing.T) {
	t.Parallel()
	for _, dir := range []string{"base", "import-rights", "overlays/ferry"} {
		built := build(t, testbed.RepoPath("manifests", dir))
		plain, restricted := strings.Count(built, "- endpointslices\n"), strings.Count(built, "- endpointslices/restricted\n")
		if plain == 0 || restricted != plain {
			t.Errorf("%s has %d rules for EndpointSlices, and %d for endpointslices/restricted", dir, plain, restricted)
		}
	}
}
