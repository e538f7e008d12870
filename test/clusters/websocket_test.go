package clusters

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"k8s.io/client-go/util/cert"

	"github.com/postern-dev/postern/test/testbed"
)

// The gateway is installed with the component http-route, and its only way in is HAProxy, which ends TLS and drops
// silent connections. The client is another gateway, whose only way to it is the proxy that HTTPS_PROXY names.
func TestItWorksWhereOnlyAnHTTPLoadBalancerStandsInFront(t *testing.T) {
	const host, podIP = "postern.example.com", "10.1.0.5"
	e := newEdge(t)
	e.Apply(t, "ConfigMap", "class", "data: {service_type: ClusterIP, tunnel_timeout: 10s}")
	chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
	must(t, err)
	e.Apply(t, "Secret", "tls", "type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}", chain, key)
	e.SetListeners(t, httpListener, httpsListener)

	west, hostKey := testbed.NewKey(t), testbed.NewKey(t)
	db := e.island.Listen(t, "127.0.0.1:0")
	testbed.Serve(t, db, testbed.Echo)
	installation := e.Namespace.Install(t, "http-route")
	e.Namespace.Apply(t,
		testbed.Authorized("west-key", "west", `from="127.0.0.1" `+west.Line), testbed.Allows("west-db", "west: {dial: [%q]}", db.Addr()))
	installation.Account = installation.Account.Via(testbed.RelayFrom(t, e.island.Listen(t, "127.0.0.1:0"), installation.Account.Addr))
	gateway := e.island.Start(t, installation.Command(t, installation.NewPod(t), "--identity", hostKey.Path,
		"--admin-listen", "127.0.0.1:0", "--forwarded-for-from", "10.1.0.0/16"))
	gateway.Stderr.WaitFor("listening for SSH")
	e.Apply(t, "EndpointSlice", "postern-web", "addressType: IPv4, ports: [{name: web, port: 8022}], endpoints: [{addresses: [%s]}]", podIP)

	toHAProxy := fmt.Sprintf(":%d", e.TargetPort(t, 443))
	proxy := testbed.Proxy{Scheme: "http", User: "west", Password: rand.Text(), Dial: func(target string) (net.Conn, error) {
		if target != host+":443" {
			return nil, fmt.Errorf("the proxy was asked for %s", target)
		}
		return e.island.Dial(t.Context(), "tcp", toHAProxy)
	}}.Start(t)
	proxy.Host = testbed.RelayFrom(t, e.island.Listen(t, "127.0.0.1:0"), proxy.Host).Addr
	const addr = "127.0.0.1:5432"
	dir := testbed.NewDir(t, testbed.Rules("db", `{bind: %q, proxy: [%q, "ssh://west@%s?host_key=%s", "wss://%[3]s"]}`,
		addr, db.Addr(), host, hostKey.Fingerprint))
	cmd := testbed.GatewayCommand(t, "--dir", dir.Path, "--identity", west.Path)
	cmd.Env = append(cmd.Env, "HTTPS_PROXY="+proxy.String(), "NO_PROXY=other.test",
		"SSL_CERT_FILE="+testbed.TempFile(t, "ca.pem", string(chain)))
	client := e.island.Start(t, cmd)
	if up := client.Stderr.WaitFor("the link is up"); !strings.Contains(strings.ReplaceAll(up, " ", ""), `"fast":true`) {
		t.Errorf("the link is not fast: %s", up)
	}
	stream := testbed.NewStream(t, testbed.Retry(t, "the rule listens", func() (net.Conn, error) {
		return e.island.Dial(t.Context(), "tcp", addr)
	}))
	stream.AssertAlive()
	gateway.Stdout.WaitFor(`"event":"login"`, `"source":"127.0.0.1:0"`)

	e.awaitASilentWebSocketIsDropped()
	stream.AssertAlive()

	e.Namespace.Delete(t, "west-db")
	stream.WaitClosed()
}

// awaitASilentWebSocketIsDropped returns once HAProxy's timeout has passed, and shows that it is in force.
func (e *edge) awaitASilentWebSocketIsDropped() {
	const port = 8001
	serveHTTP(e.t, e.island.Listen(e.t, fmt.Sprint("10.1.0.6:", port)), func(w http.ResponseWriter, request *http.Request) {
		if ws, err := websocket.Accept(w, request, nil); err == nil {
			_, _, _ = ws.Read(e.t.Context())
			_ = ws.CloseNow()
		}
	})
	e.Apply(e.t, "EndpointSlice", "web", "addressType: IPv4, ports: [{port: %d}], endpoints: [{addresses: [10.1.0.6]}]", port)
	e.await("web/", "426")
	conn, err := e.island.Dial(e.t.Context(), "tcp", fmt.Sprint(":", e.port))
	must(e.t, err)
	testbed.NewStream(e.t, testbed.OverWebSocket(e.t, conn, nil)).WaitClosed()
}
