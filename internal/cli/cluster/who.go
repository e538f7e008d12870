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

// Who asks a replica what is open.
func (g *Installation) Who(ctx context.Context, r Replica) (control.Listing, error) {
	stdout, stderr, err := g.exec(ctx, r, "who", "--local", "-o", "json")
	if err != nil && !commandFailed(err) {
		return control.Listing{}, err
	}
	var listings []control.Listing
	_ = json.Unmarshal(stdout, &listings)
	i := slices.IndexFunc(listings, func(l control.Listing) bool { return l.Instance == r.Instance })
	if i < 0 {
		return control.Listing{}, fmt.Errorf("the gateway in its pod did not answer: %.300q", stderr)
	}
	return listings[i], nil
}

// Disconnect makes a replica close one session.
func (g *Installation) Disconnect(ctx context.Context, r Replica, request control.Disconnection) error {
	uid := control.UID{Instance: r.Instance, ID: request.ID}
	_, stderr, err := g.exec(ctx, r, "disconnect", uid.String(), "--local", "--author="+request.Author, "--reason="+request.Reason)
	switch {
	case err == nil:
		return nil
	case !commandFailed(err):
		return fmt.Errorf("it did not confirm the cut (see postern who): %w", err)
	case strings.Contains(stderr, `unknown command "disconnect"`):
		return control.ErrCannotDisconnect
	}
	return fmt.Errorf("the command in its pod failed: %.300q", stderr)
}

// exec runs postern in a replica's pod, as kubectl exec would. A command that ran and failed explains why on stderr.
func (g *Installation) exec(ctx context.Context, r Replica, args ...string) (stdout []byte, stderr string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	url := g.Clientset.CoreV1().RESTClient().Post().Namespace(g.Namespace).Resource("pods").Name(r.Pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{
			Container: g.containerOf(ctx, r.Pod), Command: append([]string{"postern"}, args...), Stdout: true, Stderr: true,
		}, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(g.Config, http.MethodGet, url.String())
	if err != nil {
		return nil, "", err
	}
	spdy, err := remotecommand.NewSPDYExecutor(g.Config, http.MethodPost, url)
	if err != nil {
		return nil, "", err
	}
	var out, messages bytes.Buffer
	// Older servers, some proxies and a Role with only create on pods/exec refuse WebSockets.
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return !commandFailed(err) && ctx.Err() == nil && out.Len() == 0
	})
	if err != nil {
		return nil, "", err
	}
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out, Stderr: &messages})
	if err != nil && !commandFailed(err) {
		return nil, "", fmt.Errorf("exec: %w", err)
	}
	return out.Bytes(), strings.TrimSpace(messages.String()), err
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
