package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/postern-dev/postern/internal/control"
)

// Who asks a replica what is open, as kubectl exec would.
func (g *Gateway) Who(ctx context.Context, r Replica) (control.Listing, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	url := g.Clientset.CoreV1().RESTClient().Post().Namespace(g.Namespace).Resource("pods").Name(r.Pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Command: []string{"postern", "who", "--local", "-o", "json"}, Stdout: true, Stderr: true}, scheme.ParameterCodec).URL()
	webSocket, err := remotecommand.NewWebSocketExecutor(g.Config, http.MethodGet, url.String())
	if err != nil {
		return control.Listing{}, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(g.Config, http.MethodPost, url)
	if err != nil {
		return control.Listing{}, err
	}
	executor, err := remotecommand.NewFallbackExecutor(webSocket, spdy, httpstream.IsUpgradeFailure)
	if err != nil {
		return control.Listing{}, err
	}
	var stdout, stderr bytes.Buffer
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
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
