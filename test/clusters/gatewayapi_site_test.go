package clusters

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/postern-dev/postern/test/testbed"
)

const (
	httpListener  = "{name: http, port: 80, protocol: HTTP}"
	httpsListener = "{name: https, port: 443, protocol: HTTPS, tls: {certificateRefs: [{name: tls}]}, " +
		"allowedRoutes: {namespaces: {from: All}}}"
	toWeb = "backendRefs: [{name: web, port: 80}]"
)

// edge is one replica of postern gateway-api on an island. It routes web.test to 10.1.0.1.
type edge struct {
	*testbed.GatewayAPI
	t       *testing.T
	island  *testbed.Island
	process *testbed.Process
	port    int32
}

func newEdge(t *testing.T, args ...string) *edge {
	t.Parallel()
	e := &edge{t: t, island: testbed.NewIsland(t), GatewayAPI: testbed.SharedCluster(t).NewNamespace(t).InstallGatewayAPI(t)}
	e.SetListeners(t, httpListener)
	must(t, e.AddBackend(t.Context(), "web", "10.1.0.1"))
	e.route("web", "{"+toWeb+"}")
	e.process = e.StartOn(t, e.island, e.Account, args...)
	e.port = e.TargetPort(t, 80)
	e.await("web/", "10.1.0.1 /")
	return e
}

func (e *edge) route(name, rules string) {
	e.t.Helper()
	must(e.t, e.SetRoute(e.t.Context(), name, rules))
}

// url takes ROUTE/PATH.
func (e *edge) url(target string) string {
	return "http://" + strings.Replace(target, "/", fmt.Sprintf(".test:%d/", e.port), 1)
}

func (e *edge) await(target, want string) {
	e.t.Helper()
	awaitAnswer(e.t, e.island.Client, e.url(target), want)
}

func awaitAnswer(t *testing.T, client *http.Client, url, want string) {
	t.Helper()
	testbed.Retry(t, url+" answers "+want, func() (string, error) {
		if got := testbed.Fetch(client, url); got != want {
			return "", fmt.Errorf("it answers %s", got)
		}
		return want, nil
	})
}

func (e *edge) loads(how string) int {
	e.t.Helper()
	_, rest, _ := strings.Cut(testbed.Fetch(e.island.Client, "http://pod:8080/metrics"), `postern_haproxy_loads_total{how="`+how+`"} `)
	line, _, _ := strings.Cut(rest, "\n")
	count, err := strconv.Atoi(line)
	must(e.t, err)
	return count
}

// steadyReloads returns the count once the last reload has been counted, which a later change shows.
func (e *edge) steadyReloads() int {
	e.t.Helper()
	mark := testbed.Port(testbed.FreeAddr(e.t))
	e.route("mark", "{"+note(mark)+", "+toWeb+"}")
	testbed.Eventually(e.t, "a change is served", func() bool {
		return strings.HasSuffix(testbed.Fetch(e.island.Client, e.url("mark/")), " / "+mark)
	})
	return e.loads("reload")
}

func note(text string) string {
	return fmt.Sprintf("filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Note, value: %q}]}}]", text)
}

// load asks for web.test over kept and over new connections, until the function that it returns is
// called. Go would send a GET again if its connection were closed under it, so these are POSTs.
func (e *edge) load() (assertNoneFailed func()) {
	var workers sync.WaitGroup
	var stopped atomic.Bool
	var mu sync.Mutex
	outcomes := map[string]int{}
	for _, fresh := range []bool{false, true} {
		client := &http.Client{Timeout: testbed.Patience, Transport: &http.Transport{DialContext: e.island.Dial, DisableKeepAlives: fresh}}
		workers.Go(func() {
			for last := false; !last; {
				last = stopped.Load()
				response, err := testbed.Request(client, http.MethodPost, e.url("web/?delay=2ms"))
				outcome := fmt.Sprint(err)
				if err == nil {
					outcome = response.Status
					_ = response.Write(new(strings.Builder)) // to its end, so that the connection is kept
					response.Body.Close()
				}
				mu.Lock()
				outcomes[outcome]++
				mu.Unlock()
			}
		})
	}
	stop := func() { stopped.Store(true); workers.Wait() }
	e.t.Cleanup(stop)
	return func() {
		e.t.Helper()
		stop()
		failures := maps.Clone(outcomes)
		if delete(failures, "200 OK"); len(failures) > 0 {
			e.t.Errorf("requests failed: %v", outcomes)
		}
	}
}

// newCertificate writes the Secret tls, for web.test, and returns what trusts only that.
func newCertificate(t *testing.T, api *testbed.GatewayAPI) *tls.Config {
	t.Helper()
	chain, key, err := cert.GenerateSelfSignedCertKey("web.test", nil, nil)
	must(t, err)
	api.Apply(t, "Secret", "tls", "type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}", chain, key)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	return &tls.Config{RootCAs: roots}
}

func (e *edge) secureClient(conf *tls.Config) *http.Client {
	return &http.Client{
		Timeout: testbed.Patience, Transport: &http.Transport{DialContext: e.island.Dial, TLSClientConfig: conf, DisableKeepAlives: true},
	}
}

func serveHTTP(t *testing.T, listener net.Listener, handler http.HandlerFunc) {
	server := &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

// waitConnect is waitOpen for a server that does not echo.
func (h *host) waitConnect(addr string) {
	h.t.Helper()
	testbed.Retry(h.t, h.ip+" reaches "+addr, func() (net.Conn, error) {
		ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
		defer cancel()
		return h.dialContext(ctx, "tcp", addr)
	}).Close()
}
