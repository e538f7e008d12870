package cli

import (
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

const publicKeyLine = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIqI4910CfGV/VLbLTy6XXLKZwm/HZQSG/N0iAG0D29c"

var nina = access.Subject{Name: "nina"}

// A site is the namespace "gate" of a fake cluster, and what the commands have printed.
type site struct {
	t        *testing.T
	client   *fake.Clientset
	cluster  Cluster
	out, err strings.Builder
}

func newSite(t *testing.T, context string, objects ...runtime.Object) *site {
	s := &site{t: t, client: fake.NewSimpleClientset(objects...)}
	s.client.PrependReactor("create", "selfsubjectreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
		review := &authenticationv1.SelfSubjectReview{}
		review.Status.UserInfo.Username = "admin"
		return true, review, nil
	})
	s.cluster = Cluster{LabelKey: configmap.DefaultLabelKey, Connect: func() (*cluster.Installation, error) {
		return &cluster.Installation{
			Config: &rest.Config{Host: context}, Clientset: s.client, Context: context, Namespace: "gate", ServiceName: "postern",
		}, nil
	}}
	return s
}

// console forgets what was printed before.
func (s *site) console(input string) Console {
	s.out.Reset()
	s.err.Reset()
	return Console{In: strings.NewReader(input), Out: &s.out, Err: &s.err}
}

// failOnce makes the next such request fail.
func (s *site) failOnce(verb, resource string, err error) {
	failed := false
	s.client.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		first := !failed
		failed = true
		return first, nil, err
	})
}

func (s *site) assertConfigMaps(want int) {
	s.t.Helper()
	list, err := s.client.CoreV1().ConfigMaps("gate").List(s.t.Context(), metav1.ListOptions{})
	succeed(s.t, err)
	if len(list.Items) != want {
		s.t.Errorf("there are %d ConfigMaps, want %d", len(list.Items), want)
	}
}

// replica returns the Lease of one that last reported some time ago.
func replica(ago time.Duration) *coordinationv1.Lease {
	r := report.Report{Pod: "one", Serving: report.Serving{HostKeys: []string{publicKeyLine}, ClientKeys: []string{publicKeyLine}}}
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: "one", Namespace: "gate",
			Labels: map[string]string{report.Label: "postern"}, Annotations: map[string]string{report.Annotation: r.Encode()},
		},
		Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: time.Now().Add(-ago)}},
	}
}

func configMap(name string, kind configmap.Kind, data map[string]string) *corev1.ConfigMap {
	labels := map[string]string{configmap.DefaultLabelKey: string(kind)}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "gate", Labels: labels}, Data: data}
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertFails(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want %q", err, part)
	}
}

// assertPrinted expects text that contains part or, if part is empty, none.
func assertPrinted(t *testing.T, printed *strings.Builder, part string) {
	t.Helper()
	if !strings.Contains(printed.String(), part) || part == "" && printed.Len() > 0 {
		t.Errorf("printed %q, want %q", printed, part)
	}
}
