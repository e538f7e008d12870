package testbed

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Installation is the shipped manifests, applied to a namespace. Nothing runs until the test, which simulates the kubelet, starts a
// pod.
type Installation struct {
	Namespace  *Namespace
	Deployment *appsv1.Deployment
	// Account is the Deployment's ServiceAccount. Change it to send gateways through a Relay.
	Account Account
	// Binary is the path of the postern that pods run. If it is empty, they run this checkout's.
	Binary string
}

func (i *Installation) postern(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	if i.Binary == "" {
		return Postern(t, args...)
	}
	return PosternAt(t, i.Binary, args...)
}

// Install applies manifests/base with the named components of manifests/components.
func (n *Namespace) Install(t testing.TB, components ...string) *Installation {
	t.Helper()
	return n.InstallFrom(t, n.Overlay(t, RepoPath("manifests", "base"), components...))
}

// InstallFrom applies the kustomization in dir, and waits until its rights hold. Pass one that
// names a namespace of its own through Overlay.
func (n *Namespace) InstallFrom(t testing.TB, dir string) *Installation {
	t.Helper()
	MustRun(t, n.Cluster.Admin.Kubectl(t, "apply", "--namespace", n.Name, "--kustomize", dir))
	deployments, err := n.Cluster.Client.AppsV1().Deployments(n.Name).List(t.Context(), metav1.ListOptions{})
	must(t, err)
	deployments.Items = slices.DeleteFunc(deployments.Items, func(d appsv1.Deployment) bool {
		return !slices.Contains(d.Spec.Template.Spec.Containers[0].Args, "run") // not a gateway
	})
	if len(deployments.Items) != 1 {
		t.Fatalf("namespace %s has %d Deployments, want one", n.Name, len(deployments.Items))
	}
	deployment := &deployments.Items[0]
	i := &Installation{Namespace: n, Deployment: deployment, Account: n.ServiceAccount(t, deployment.Spec.Template.Spec.ServiceAccountName)}
	// The authorizer reads Roles from a cache of its own.
	Eventually(t, "the Role has taken effect", func() bool {
		return i.Account.Can(t, authorizationv1.ResourceAttributes{Namespace: n.Name, Resource: "configmaps", Verb: "list"})
	})
	return i
}

// Can asks the API server whether the account may do something.
func (a Account) Can(t testing.TB, action authorizationv1.ResourceAttributes) bool {
	t.Helper()
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &action}}
	verdict, err := a.Client(t).AuthorizationV1().SelfSubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
	must(t, err)
	return verdict.Status.Allowed
}

// NewPod creates a Pod from the Deployment's template. ips, which may be none, are its addresses.
func (i *Installation) NewPod(t testing.TB, ips ...string) *corev1.Pod {
	t.Helper()
	template := i.Deployment.Spec.Template
	pod, err := i.Namespace.Cluster.Client.CoreV1().Pods(i.Namespace.Name).Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: i.Deployment.Name + "-", Labels: template.Labels},
		Spec:       template.Spec,
	}, metav1.CreateOptions{})
	if err != nil {
		t.Fatalf("create a Pod of Deployment %s: %v", i.Deployment.Name, err)
	}
	for _, ip := range ips {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip})
	}
	return pod
}

// Command returns what the kubelet would run for pod: its container's arguments, then args, with
// its environment and the ServiceAccount's token. A folder of the test's stands for the volume.
func (i *Installation) Command(t testing.TB, pod *corev1.Pod, args ...string) *exec.Cmd {
	t.Helper()
	container := pod.Spec.Containers[0]
	cmd := i.postern(t, container.Args...)
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = append(cmd.Env, "KUBECONFIG="+i.Account.Kubeconfig(t), "POSTERN_SOCKET_DIR="+SocketDir(t))
	for _, variable := range container.Env {
		value := variable.Value
		if variable.ValueFrom != nil {
			value = downwardValue(t, pod, variable.ValueFrom.FieldRef.FieldPath)
		}
		cmd.Env = append(cmd.Env, variable.Name+"="+value)
	}
	return cmd
}

func downwardValue(t testing.TB, pod *corev1.Pod, fieldPath string) string {
	t.Helper()
	switch fieldPath {
	case "metadata.name":
		return pod.Name
	case "metadata.uid":
		return string(pod.UID)
	case "status.hostIP":
		return pod.Status.HostIP
	case "status.podIPs":
		ips := make([]string, len(pod.Status.PodIPs))
		for i, ip := range pod.Status.PodIPs {
			ips[i] = ip.IP
		}
		return strings.Join(ips, ",")
	}
	t.Fatalf("the test bed cannot supply %s", fieldPath)
	return ""
}

// Start runs pod on free loopback ports, and waits until it is ready. args win over its own.
func (i *Installation) Start(t testing.TB, pod *corev1.Pod, args ...string) *Gateway {
	t.Helper()
	g := i.Launch(t, pod, args...)
	g.WaitReady()
	return g
}

// Launch is Start for a gateway that may not become ready: it waits only for the admin port.
func (i *Installation) Launch(t testing.TB, pod *corev1.Pod, args ...string) *Gateway {
	t.Helper()
	installed := *i // a later change of Account is not for this gateway
	g := &Gateway{command: func() *exec.Cmd { return installed.Command(t, pod, slices.Concat(onLoopback, args)...) }}
	g.launch(t)
	return g
}
