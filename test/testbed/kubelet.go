package testbed

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/httpstream"      //nolint:staticcheck // its successor is not a direct dependency
	"k8s.io/apimachinery/pkg/util/httpstream/spdy" //nolint:staticcheck // its successor is not a direct dependency
	"k8s.io/apimachinery/pkg/util/remotecommand"
)

// ServeExec puts pod on a Node of its own, whose stand-in for a kubelet answers exec in the named
// container. It runs only postern, which sees the gateways that the test t started.
func (i *Installation) ServeExec(t testing.TB, pod *corev1.Pod, container string) {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/exec/"+pod.Namespace+"/"+pod.Name+"/"+container, func(w http.ResponseWriter, request *http.Request) {
		command := request.URL.Query()[corev1.ExecCommandParam]
		if len(command) == 0 || command[0] != "postern" {
			http.Error(w, "the image has no such program", http.StatusBadRequest)
			return
		}
		serveExec(w, request, i.postern(t, command[1:]...))
	})
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)

	core := i.Namespace.Cluster.Client.CoreV1()
	node, err := core.Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "node-"},
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{
				KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(server.Listener.Addr().(*net.TCPAddr).Port)},
			},
		},
	}, metav1.CreateOptions{})
	must(t, err)
	must(t, core.Pods(pod.Namespace).Bind(t.Context(),
		&corev1.Binding{
			ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Kind: "Node", Name: node.Name},
		}, metav1.CreateOptions{}))
}

// serveExec expects a client that wants standard output and standard error, and gives no input.
func serveExec(w http.ResponseWriter, request *http.Request, cmd *exec.Cmd) {
	if _, err := httpstream.Handshake(request, w, []string{remotecommand.StreamProtocolV4Name}); err != nil {
		return // the client has been told
	}
	const streamCount = 3 // the third is for the outcome
	type opening struct {
		stream  httpstream.Stream
		replied <-chan struct{}
	}
	openings := make(chan opening, streamCount)
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, request, func(stream httpstream.Stream, replied <-chan struct{}) error {
		openings <- opening{stream, replied}
		return nil
	})
	if conn == nil {
		return
	}
	defer conn.Close()
	streams := map[string]httpstream.Stream{}
	for len(streams) < streamCount {
		select {
		case opened := <-openings:
			<-opened.replied
			streams[opened.stream.Headers().Get(corev1.StreamType)] = opened.stream
		case <-conn.CloseChan():
			return
		}
	}
	cmd.Stdout, cmd.Stderr = streams[corev1.StreamTypeStdout], streams[corev1.StreamTypeStderr]
	outcome := outcomeOf(cmd.Run())
	_ = json.NewEncoder(streams[corev1.StreamTypeError]).Encode(outcome) // the client may have left
	for _, stream := range streams {
		stream.Close()
	}
	<-conn.CloseChan()
}

func outcomeOf(err error) metav1.Status {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		cause := metav1.StatusCause{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(exit.ExitCode())}
		return metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{cause}},
		}
	} else if err != nil {
		return metav1.Status{Status: metav1.StatusFailure, Message: err.Error()}
	}
	return metav1.Status{Status: metav1.StatusSuccess}
}
