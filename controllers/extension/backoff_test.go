package extension

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

// The API server is a fake because the clock is.
func TestAFailureBacksOffAndAnInvalidPolicyIsNotRetried(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		requeueAfter time.Duration
		err          error
		want         []time.Duration
	}{
		"failing":            {0, errors.New("down"), []time.Duration{0, 250 * ms, 750 * ms, 1750 * ms, 3750 * ms}},
		"up to the interval": {time.Second, errors.New("down"), []time.Duration{0, 250 * ms, 750 * ms, 1750 * ms, 2750 * ms, 3750 * ms}},
		"a negative time":    {-time.Second, errors.New("down"), []time.Duration{0, 250 * ms, 750 * ms, 1750 * ms, 3750 * ms}},
		"invalid":            {0, Invalid(errors.New("nonsense")), []time.Duration{0}},
	} {
		synctest.Test(t, func(t *testing.T) {
			client := fake.NewSimpleClientset(&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", Labels: map[string]string{"policy": ""}},
			})
			ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
			defer cancel()
			began, runs := time.Now(), []time.Duration{}
			builder := NewBuilder("test", Config{Clientset: client, Namespace: "ns"}).For("policy")
			controller, err := builder.WithReconciler(func(context.Context, *Request) (Result, error) {
				runs = append(runs, time.Since(began))
				return Result{RequeueAfter: c.requeueAfter}, c.err
			}).Build()
			if err != nil {
				t.Fatal(err)
			}
			if err := controller.Start(ctx); err != nil || !slices.Equal(runs, c.want) {
				t.Errorf("%s: ran at %v (%v), want %v", name, runs, err, c.want)
			}
		})
	}
}
