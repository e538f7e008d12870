package testbed

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Tests of the gateway's rights would prove nothing on a cluster that let everyone in.
func TestAServiceAccountHasOnlyTheRightsItWasGiven(t *testing.T) {
	ns := StartCluster(t).NewNamespace(t)
	configMaps := ns.ServiceAccount(t, "reader").Client(t).CoreV1().ConfigMaps(ns.Name)
	if _, err := configMaps.List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("listing without a Role: got %v, want it forbidden", err)
	}

	ns.Permit(t, "reader", "list")
	_, err := configMaps.List(t.Context(), metav1.ListOptions{})
	must(t, err)
	if _, err := configMaps.Create(t.Context(), ConfigMap("x", "allows", nil), metav1.CreateOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("creating with a Role that only lists: got %v, want it forbidden", err)
	}
}
