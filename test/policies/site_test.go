package policies

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	typednetworkingv1 "k8s.io/client-go/kubernetes/typed/networking/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// anywhere makes a gateway act on the namespaces of other tests too, so its tests are not parallel.
const anywhere = "network-policies-anywhere"

// annotations are given without their prefix, postern.dev/.
type annotations map[string]string

func (a annotations) prefixed() map[string]string {
	full := map[string]string{}
	for key, value := range a {
		full["postern.dev/"+key] = value
	}
	return full
}

type namespace struct {
	*testbed.Namespace
	t *testing.T
}

func newNamespace(t *testing.T) namespace {
	return namespace{testbed.SharedCluster(t).NewNamespace(t), t}
}

// server is a pod of the Service of that name.
func (n namespace) server(service string) pod { return pod{n.Name, labels.Set{"app": service}} }

// client is a pod with the label of a Service.
func (n namespace) client(label string) pod {
	return pod{n.Name, labels.Set{"to.postern.dev/" + label: "allowed"}}
}

func (n namespace) unlabelled() pod { return pod{namespace: n.Name} }

// guard creates an annotated Service. Without ports, it leads from port 80 to 8000.
func (n namespace) guard(name string, further annotations, ports ...corev1.ServicePort) {
	n.t.Helper()
	if ports == nil {
		ports = []corev1.ServicePort{{Port: 80, TargetPort: intstr.FromInt32(8000)}}
	}
	_, err := n.Cluster.Client.CoreV1().Services(n.Name).Create(n.t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: name, Annotations: labels.Merge(annotations{"network-policy": "true"}.prefixed(), further.prefixed()),
		},
		Spec: corev1.ServiceSpec{Selector: n.server(name).labels, Ports: ports},
	}, metav1.CreateOptions{})
	must(n.t, err)
}

// annotate waits for the Service, which may be an import's.
func (n namespace) annotate(service string, a annotations) {
	n.t.Helper()
	patch, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": a.prefixed()}})
	must(n.t, err)
	testbed.Retry(n.t, "the Service is annotated", func() (*corev1.Service, error) {
		return n.Cluster.Client.CoreV1().Services(n.Name).Patch(n.t.Context(), service, types.MergePatchType, patch, metav1.PatchOptions{})
	})
}

func (n namespace) deleteService(name string) {
	n.t.Helper()
	must(n.t, n.Cluster.Client.CoreV1().Services(n.Name).Delete(n.t.Context(), name, metav1.DeleteOptions{}))
}

// patch merges JSON into the Namespace's metadata.
func (n namespace) patch(metadata string) {
	n.t.Helper()
	_, err := n.Cluster.Client.CoreV1().Namespaces().Patch(n.t.Context(), n.Name, types.MergePatchType,
		[]byte(`{"metadata": `+metadata+`}`), metav1.PatchOptions{})
	must(n.t, err)
}

// terminate leaves the namespace terminating for good, as no controller empties it.
func (n namespace) terminate() {
	n.t.Helper()
	must(n.t, n.Cluster.Client.CoreV1().Namespaces().Delete(n.t.Context(), n.Name, metav1.DeleteOptions{}))
}

func (n namespace) applyYAML(manifest string) {
	n.t.Helper()
	cmd := n.Cluster.Admin.Kubectl(n.t, "apply", "--validate=false", "--namespace", n.Name, "--filename", "-")
	cmd.Stdin = strings.NewReader("---\n" + manifest) // or a leading brace would mean JSON
	testbed.MustRun(n.t, cmd)
}

// denyEgress does what a user would: it denies all but DNS, and declares that.
func (n namespace) denyEgress() {
	n.t.Helper()
	n.applyYAML(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: default-deny},
spec: {podSelector: {}, policyTypes: [Egress], egress: [{ports: [{port: 53, protocol: UDP}]}]}}`)
	n.patch(`{"annotations": {"postern.dev/default-deny": "true"}}`)
}

func (n namespace) policies() typednetworkingv1.NetworkPolicyInterface {
	return n.Cluster.Client.NetworkingV1().NetworkPolicies(n.Name)
}

// policiesNamed returns those whose names start with prefix.
func (n namespace) policiesNamed(prefix string) []networkingv1.NetworkPolicy {
	n.t.Helper()
	list, err := n.policies().List(n.t.Context(), metav1.ListOptions{})
	must(n.t, err)
	return slices.DeleteFunc(list.Items, func(p networkingv1.NetworkPolicy) bool { return !strings.HasPrefix(p.Name, prefix) })
}

// waitEvent waits for a warning about an object, in the namespace or of it.
func (n namespace) waitEvent(about, text string) {
	n.t.Helper()
	testbed.Eventually(n.t, "an Event on "+about+" says "+text, func() bool {
		list, err := n.Cluster.Client.CoreV1().Events(metav1.NamespaceAll).List(n.t.Context(), metav1.ListOptions{
			FieldSelector: "type=Warning,involvedObject.name=" + about,
		})
		must(n.t, err)
		return slices.ContainsFunc(list.Items, func(e corev1.Event) bool {
			return (e.Namespace == n.Name || about == n.Name) && strings.Contains(e.Message, text)
		})
	})
}

// A site is the shipped manifests with one component, in a namespace of their own.
type site struct {
	namespace
	installation *testbed.Installation
	log          *testbed.WriteLog
	process      *testbed.Gateway // set by start
	markers      int
}

func newSite(t *testing.T, component string) *site {
	t.Helper()
	s := &site{namespace: newNamespace(t)}
	s.installation = s.Install(t, component)
	s.waitRights(s.namespace)
	s.log = testbed.StartWriteLog(t, s.installation.Account)
	s.installation.Account = s.log.Account
	return s
}

func (s *site) waitRights(in namespace) {
	s.t.Helper()
	account := s.ServiceAccount(s.t, "postern")
	testbed.Eventually(s.t, "the rights hold", func() bool {
		return account.Can(s.t, authorizationv1.ResourceAttributes{
			Namespace: in.Name, Group: networkingv1.GroupName, Resource: "networkpolicies", Verb: "create",
		})
	})
}

// furtherNamespace has manifests/network-policy-rights applied, with the edit that the docs ask for.
func (s *site) furtherNamespace() namespace {
	s.t.Helper()
	further := newNamespace(s.t)
	rights := testbed.MustRun(s.t, s.Cluster.Admin.Kubectl(s.t, "kustomize", testbed.RepoPath("manifests", "network-policy-rights")))
	further.applyYAML(strings.ReplaceAll(rights, "namespace: postern", "namespace: "+s.Name))
	s.waitRights(further)
	return further
}

func (s *site) gateway() pod { return pod{s.Name, s.installation.Deployment.Spec.Template.Labels} }

func (s *site) start(args ...string) {
	s.t.Helper()
	s.process = s.installation.Start(s.t, s.installation.NewPod(s.t), append([]string{"--shutdown-delay", "0s"}, args...)...)
}

// stop ends the gateway cleanly, so that the next one need not wait for its Lease to run out.
func (s *site) stop() {
	s.t.Helper()
	s.process.Signal(syscall.SIGTERM)
	s.process.Wait()
}

func (s *site) importPort(service string, targetPort int) {
	s.t.Helper()
	s.Apply(s.t, testbed.Import(service, service, testbed.ImportPort("", 80, targetPort)))
}

// settle waits until the gateway has acted on the Services so far. It costs two writes.
func (s *site) settle() {
	s.t.Helper()
	s.markers++
	name := fmt.Sprintf("marker%d", s.markers)
	s.guard(name, nil)
	waitFor(s.t, deny(world, s.server(name).port(8000)))
	s.deleteService(name)
	waitFor(s.t, allow(world, s.server(name).port(8000)))
}

// assertNoWrites fails the test if the gateway, because of during, tries to write a policy.
func (s *site) assertNoWrites(during func()) {
	s.t.Helper()
	s.settle()
	before := len(s.log.Writes("networkpolicies"))
	during()
	s.settle()
	if writes := s.log.Writes("networkpolicies")[before:]; len(writes) != 2 {
		s.t.Errorf("want only the marker's two writes, got %q", writes)
	}
}
