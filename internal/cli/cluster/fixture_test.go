package cluster

import (
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// installed returns a gateway in the namespace "gate" of a fake cluster, whose current resourceVersion is 100.
func installed(objects ...runtime.Object) (*Installation, *fake.Clientset) {
	client := fake.NewSimpleClientset(objects...)
	client.PrependReactor("list", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
		_, list, err := clienttesting.ObjectReaction(client.Tracker())(action)
		list.(*corev1.ConfigMapList).ResourceVersion = "100"
		return true, list, err
	})
	return &Installation{Clientset: client, Namespace: "gate", ServiceName: "postern"}, client
}

func forbid(client *fake.Clientset, verb, resource string) {
	client.PrependReactor(verb, resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource(resource), "", errors.New("no"))
	})
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name, Namespace: "gate"} }

// enforcing returns the report of a replica that enforces every kind up to a version.
func enforcing(pod, version string) report.Report {
	r := report.Report{Pod: pod, Enforced: map[configmap.Kind]string{}}
	for _, kind := range configmap.Kinds {
		r.Enforced[kind] = version
	}
	return r
}

func lease(r report.Report, age time.Duration) *coordinationv1.Lease {
	meta := named(r.Pod)
	meta.Labels, meta.Annotations = map[string]string{report.Label: "postern"}, map[string]string{report.Annotation: r.Encode()}
	return &coordinationv1.Lease{ObjectMeta: meta, Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: time.Now().Add(-age)}}}
}

// labelled returns a ConfigMap with the resourceVersion 5.
func labelled(name string, kind configmap.Kind, data map[string]string) *corev1.ConfigMap {
	meta := named(name)
	meta.Labels, meta.ResourceVersion = map[string]string{configmap.DefaultLabelKey: string(kind)}, "5"
	return &corev1.ConfigMap{ObjectMeta: meta, Data: data}
}

// assertError expects an error that contains part or, if part is empty, none.
func assertError(t *testing.T, err error, part string) {
	t.Helper()
	if (err == nil) != (part == "") || err != nil && !strings.Contains(err.Error(), part) {
		t.Fatalf("got the error %v, want %q", err, part)
	}
}
