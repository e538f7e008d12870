package clusters

import (
	"net/http"
	"slices"
	"syscall"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/test/testbed"
)

// This file simulates the kubelet, and the controllers of Deployments and EndpointSlices.

// replica is a pod of the Deployment, and the gateway in it.
type replica struct {
	*host
	pod     *corev1.Pod
	process *testbed.Process

	serving, terminating bool
}

// addReplica starts a pod, and publishes it once its readiness probe passes.
func (s *side) addReplica() *replica {
	s.t.Helper()
	r := &replica{host: s.node.newPod()}
	installation := *s.installation
	installation.Account = r.reach(installation.Account)
	r.pod = installation.NewPod(s.t, r.ip)
	r.process = r.start(installation.Command(s.t, r.pod))
	s.replicas = append(s.replicas, r)
	s.publish()

	container := r.pod.Spec.Containers[0]
	testbed.Eventually(s.t, r.pod.Name+" is ready", func() bool { return r.passes(container.ReadinessProbe) })
	if !r.passes(container.LivenessProbe) {
		s.t.Fatalf("%s is ready, yet fails its liveness probe", r.pod.Name)
	}
	r.serving = true
	s.publish()
	return r
}

func (r *replica) passes(probe *corev1.Probe) bool {
	client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{DialContext: r.dialContext, DisableKeepAlives: true}}
	response, err := testbed.Request(client, http.MethodGet, "http://"+hostPort(r.ip, r.port(probe.HTTPGet.Port))+probe.HTTPGet.Path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// port returns the number of a container port.
func (r *replica) port(name intstr.IntOrString) int32 {
	r.t.Helper()
	for _, port := range r.pod.Spec.Containers[0].Ports {
		if port.Name == name.StrVal {
			return port.ContainerPort
		}
	}
	r.t.Fatalf("the container has no port named %s", name.String())
	return 0
}

// terminate starts a pod's deletion. As on a real cluster, the signal does not wait for kube-proxy.
func (s *side) terminate(r *replica) {
	s.t.Helper()
	r.process.Signal(syscall.SIGTERM)
	r.terminating = true
	s.publish()
}

// reap waits for a terminated gateway to exit, and removes its pod.
func (s *side) reap(r *replica) {
	s.t.Helper()
	if code := r.process.Wait(); code != 0 {
		s.t.Errorf("%s exited with %d", r.pod.Name, code)
	}
	r.configure("link delete eth0")
	must(s.t, s.api.CoreV1().Pods(s.ns.Name).Delete(s.t.Context(), r.pod.Name, metav1.DeleteOptions{}))
	s.replicas = slices.DeleteFunc(s.replicas, func(other *replica) bool { return other == r })
	s.publish()
}

// crash is kill -9. The pod stays, and is not ready.
func (s *side) crash(r *replica) {
	s.t.Helper()
	r.process.Kill()
	r.serving = false
	s.publish()
}

// rollOut replaces every pod as maxSurge 1 and maxUnavailable 0 do: an old one is terminated as
// soon as a new one is ready, and the next new one does not wait for it to end.
func (s *side) rollOut() {
	s.t.Helper()
	old := slices.Clone(s.replicas)
	for _, r := range old {
		s.addReplica()
		s.terminate(r)
	}
	for _, r := range old {
		s.reap(r)
	}
}

// publish writes the EndpointSlice of the gateway's own Service.
func (s *side) publish() {
	s.t.Helper()
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: s.service.Name + "-pods", Labels: map[string]string{
			discoveryv1.LabelServiceName: s.service.Name,
			discoveryv1.LabelManagedBy:   "endpointslice-controller.k8s.io",
		}},
		AddressType: discoveryv1.AddressTypeIPv4,
	}
	port := s.service.Spec.Ports[0]
	for _, r := range s.replicas {
		slice.Ports = []discoveryv1.EndpointPort{{Name: &port.Name, Port: new(r.port(port.TargetPort))}}
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses:  []string{r.ip},
			Conditions: discoveryv1.EndpointConditions{Ready: new(r.serving && !r.terminating), Serving: &r.serving, Terminating: &r.terminating},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: s.ns.Name, Name: r.pod.Name, UID: r.pod.UID},
		})
	}
	client := s.api.DiscoveryV1().EndpointSlices(s.ns.Name)
	_, err := client.Update(s.t.Context(), slice, metav1.UpdateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = client.Create(s.t.Context(), slice, metav1.CreateOptions{})
	}
	must(s.t, err)
}
