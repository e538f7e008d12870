package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/exec"

	"github.com/postern-dev/postern/internal/sessions/control"
)

// Who asks a replica what is open, as kubectl exec would.
func (g *Installation) Who(ctx context.Context, r Replica) (control.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	url := g.Clientset.CoreV1().RESTClient().Post().Namespace(g.Namespace).Resource("pods").Name(r.Pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: g.containerOf(ctx, r.Pod), Command: []string{"postern", "who", "--local", "-o", "json"}, Stdout: true, Stderr: true,
		}, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(g.Config, http.MethodGet, url.String())
	if err != nil {
		return control.Listing{}, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(g.Config, http.MethodPost, url)
	if err != nil {
		return control.Listing{}, err
	}
	var stdout, stderr bytes.Buffer
	// Older servers, some proxies and a Role with only create on pods/exec refuse WebSockets.
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return !commandFailed(err) && ctx.Err() == nil && stdout.Len() == 0
	})
	if err != nil {
		return control.Listing{}, err
	}
	// A command that ran and failed explains why on stderr.
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr})
	if err != nil && !commandFailed(err) {
		return control.Listing{}, fmt.Errorf("exec: %w", err)
	}
	var listings []control.Listing
	_ = json.Unmarshal(stdout.Bytes(), &listings)
	i := slices.IndexFunc(listings, func(l control.Listing) bool { return l.Instance == r.Instance })
	if i < 0 {
		return control.Listing{}, fmt.Errorf("the gateway in its pod did not answer: %.300q", strings.TrimSpace(stderr.String()))
	}
	return listings[i], nil
}

func commandFailed(err error) bool { return errors.As(err, new(exec.CodeExitError)) }

// containerOf returns the name of the gateway's container. "" leaves the choice to the API server, which works only for a pod with one
// container.
func (g *Installation) containerOf(ctx context.Context, podName string) string {
	pod, err := g.Clientset.CoreV1().Pods(g.Namespace).Get(ctx, podName, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == "postern" }) {
		return "postern"
	}
	return cmp.Or(pod.Annotations["kubectl.kubernetes.io/default-container"], pod.Spec.Containers[0].Name)
}
