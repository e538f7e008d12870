//go:build linux

package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const restartDelay = 5 * time.Second

// kubelet stands in for the scheduler and the kubelet. It runs the first container of each pod, and
// probes it only until it is ready. A container that exits fails the test, and is started again.
type kubelet struct {
	*cluster
	t *testing.T
	// started numbers the containers, which gives each its address.
	started atomic.Int32
}

func startKubelet(t *testing.T, c *cluster) {
	k := &kubelet{cluster: c, t: t}
	var running sync.WaitGroup
	stops := map[types.UID]context.CancelFunc{} // only the informer's goroutine uses it
	observe := func(object any, gone bool) {
		if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = tombstone.Obj
		}
		pod := object.(*corev1.Pod)
		if stops[pod.UID] == nil {
			ctx, stop := context.WithCancel(t.Context())
			stops[pod.UID] = stop
			running.Go(func() {
				defer stop()
				k.runPod(ctx, pod)
			})
		}
		if gone || pod.DeletionTimestamp != nil {
			stops[pod.UID]()
		}
	}
	factory := informers.NewSharedInformerFactory(c.client, 0)
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(pod any) { observe(pod, false) },
		UpdateFunc: func(_, pod any) { observe(pod, false) },
		DeleteFunc: func(pod any) { observe(pod, true) },
	})
	must(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(func() {
		factory.Shutdown()
		running.Wait()
	})
}

// runPod keeps the pod running until ctx ends, and then completes its deletion.
func (k *kubelet) runPod(ctx context.Context, pod *corev1.Pod) {
	pods := k.client.CoreV1().Pods(pod.Namespace)
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: nodeName}}
	k.report(ctx, pod, pods.Bind(ctx, binding, metav1.CreateOptions{}))
	for ctx.Err() == nil {
		k.report(ctx, pod, k.runContainer(ctx, pod))
		select {
		case <-ctx.Done():
		case <-time.After(restartDelay):
		}
	}
	if ctx := k.t.Context(); ctx.Err() == nil {
		k.report(ctx, pod, pods.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
	}
}

// report fails the test, unless the cause of err is that the pod is on its way out.
func (k *kubelet) report(ctx context.Context, pod *corev1.Pod, err error) {
	if client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
		k.t.Errorf("pod %s/%s: %v", pod.Namespace, pod.Name, err)
	}
}

// runContainer returns when the container has exited. The end of ctx kills it.
func (k *kubelet) runContainer(ctx context.Context, pod *corev1.Pod) error {
	c, err := k.newContainer(ctx, pod)
	if err != nil {
		return err
	}
	cmd, err := c.start(ctx)
	if err != nil {
		return err
	}
	alive, exited := context.WithCancel(ctx)
	var prober sync.WaitGroup
	prober.Go(func() {
		if poll(alive, time.Hour, func(ctx context.Context) bool { return isReady(ctx, pod, c) }) == nil {
			k.report(alive, pod, k.setStatus(alive, pod, c.IP, corev1.ConditionTrue))
		}
	})
	_ = cmd.Wait() // any exit is unexpected
	exited()
	prober.Wait()
	return errors.Join(fmt.Errorf("ended with %s: see %s", cmd.ProcessState, c.log), k.setStatus(ctx, pod, c.IP, corev1.ConditionFalse))
}

func (k *kubelet) setStatus(ctx context.Context, pod *corev1.Pod, ip string, ready corev1.ConditionStatus) error {
	patch, err := json.Marshal(map[string]corev1.PodStatus{"status": {
		Phase:      corev1.PodRunning,
		PodIP:      ip,
		PodIPs:     []corev1.PodIP{{IP: ip}},
		Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()}},
	}})
	if err == nil {
		_, err = k.client.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return client.IgnoreNotFound(err)
}

// isReady asks the pod's readiness probe. A pod without one is ready once it listens.
func isReady(ctx context.Context, pod *corev1.Pod, c *container) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	spec := pod.Spec.Containers[0]
	if spec.ReadinessProbe == nil || spec.ReadinessProbe.HTTPGet == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(c.IP, echoPort))
		return err == nil && conn.Close() == nil
	}
	probe := spec.ReadinessProbe.HTTPGet
	port := probe.Port.String()
	for _, named := range spec.Ports {
		if named.Name == port {
			port = strconv.Itoa(int(named.ContainerPort))
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(c.IP, port)+probe.Path, nil)
	if err != nil {
		return false
	}
	response, err := new(http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}
