package manifests

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestLargeBuffersAreThoseOfTheBenchmarkAndCombineWithOtherComponents(t *testing.T) {
	t.Parallel()
	installation := restrictedNamespace(t).Install(t, "two-replicas", "large-buffers", "web-port", "sign-in", "load-balancer")
	assertAdmitted(t, installation)

	want := []corev1.Sysctl{
		{Name: "net.ipv4.tcp_wmem", Value: fmt.Sprint("4096 16384 ", testbed.LargeBuffers.Send)},
		{Name: "net.ipv4.tcp_rmem", Value: fmt.Sprint("4096 131072 ", testbed.LargeBuffers.Receive)},
	}
	if got := installation.Deployment.Spec.Template.Spec.SecurityContext.Sysctls; !slices.Equal(got, want) {
		t.Errorf("the pod sets %v, want %v", got, want)
	}
}
