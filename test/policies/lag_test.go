package policies

import (
	"context"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/test/testbed"
)

// lagging is a clientset whose watch of Services delivers no events, and does not fail either.
type lagging struct {
	kubernetes.Interface
	asked chan string // the Services that were fetched by name
}

type laggingCore struct {
	typedcorev1.CoreV1Interface
	asked chan string
}

type laggingServices struct {
	typedcorev1.ServiceInterface
	asked chan string
}

func (l lagging) CoreV1() typedcorev1.CoreV1Interface {
	return laggingCore{l.Interface.CoreV1(), l.asked}
}

func (l laggingCore) Services(namespace string) typedcorev1.ServiceInterface {
	return laggingServices{l.CoreV1Interface.Services(namespace), l.asked}
}

func (laggingServices) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewFake(), nil
}

func (l laggingServices) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.Service, error) {
	select {
	case l.asked <- name:
	default:
	}
	return l.ServiceInterface.Get(ctx, name, options)
}

func TestALaggingWatchDeletesNoPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, "network-policies")
	log := testbed.StartWriteLog(t, s.Cluster.Admin)
	client := lagging{log.Account.Client(t), make(chan string, 2)}
	behind := controllers.NewNetworkPolicyController(&controllers.NetworkPolicyControllerConfig{
		Namespace: s.Name, Clientset: client, Logger: logr.Discard(),
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := behind.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	testbed.Eventually(t, "it has listed the Services", func() bool { return len(s.policiesNamed("postern-gateway")) == 1 })

	s.guard("db", nil)
	s.start()
	testbed.Eventually(t, "it has thought twice about the new policy", func() bool {
		return len(client.asked) == 2 || len(log.Writes("networkpolicies")) > 1
	})
	if writes := log.Writes("networkpolicies"); len(writes) > 1 {
		t.Errorf("want only the gateway's policy written, got %q", writes)
	}
}
