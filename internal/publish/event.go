package publish

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// An Event is something to tell of a core object. Those of a Namespace go to the default one.
type Event struct {
	Kind                  string
	About                 metav1.Object
	Type, Reason, Message string
	Replica               string // that tells, if it has a name
}

// Record tells the same of one version of an object only once, whichever replica tries.
func (e Event) Record(ctx context.Context, clientset kubernetes.Interface) error {
	about, now := e.About, metav1.Now()
	_, err := clientset.CoreV1().Events(cmp.Or(about.GetNamespace(), metav1.NamespaceDefault)).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("postern.%.10x", sha256.Sum256(fmt.Appendln(nil, about.GetUID(), about.GetResourceVersion(), e.Reason, e.Message)))},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: "v1", Kind: e.Kind, Namespace: about.GetNamespace(), Name: about.GetName(), UID: about.GetUID(), ResourceVersion: about.GetResourceVersion(),
		},
		Type: e.Type, Reason: e.Reason, Message: fmt.Sprintf("%.1000s", e.Message),
		Source: corev1.EventSource{Component: "postern", Host: e.Replica}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
