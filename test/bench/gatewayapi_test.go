package bench

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/postern-dev/postern/test/testbed"
)

const noteFilter = "filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: X-Note, value: %s}]}}], "

// edge is postern gateway-api on an island, with routes that each have a backend and a header filter.
type edge struct {
	*testbed.GatewayAPI
	b      *testing.B
	island *testbed.Island
	port   int32
}

func startEdge(b *testing.B, routes int) *edge {
	e := &edge{b: b, island: testbed.NewIsland(b), GatewayAPI: testbed.StartCluster(b).NewNamespace(b).InstallGatewayAPI(b)}
	e.SetListeners(b, "{name: http, port: 80, protocol: HTTP}")
	var creators errgroup.Group
	creators.SetLimit(16)
	for i := range routes {
		name := fmt.Sprint("old", i)
		creators.Go(func() error { return e.AddBackend(b.Context(), name, "10.1.0.1") })
		creators.Go(func() error { return e.addRoute(name) })
	}
	e.must(creators.Wait())
	e.StartOn(b, e.island, e.Account)
	e.port = e.TargetPort(b, 80)
	testbed.Within(b, 10*time.Minute, "every route has its status", func() bool {
		for ; routes > 0; routes-- {
			if !e.hasStatus(fmt.Sprint("old", routes-1)) {
				return false
			}
		}
		return true
	})
	testbed.Eventually(b, "the routes are served", func() bool { return e.serves("old0") })
	return e
}

func (e *edge) must(err error) {
	e.b.Helper()
	if err != nil {
		e.b.Fatal(err)
	}
}

func (e *edge) addRoute(name string) error {
	return e.SetRoute(e.b.Context(), name, fmt.Sprintf("{"+noteFilter+"backendRefs: [{name: %[1]s, port: 80}]}", name))
}

func (e *edge) hasStatus(name string) bool {
	route, err := e.Client.HTTPRoutes(e.Namespace.Name).Get(e.b.Context(), name, metav1.GetOptions{})
	return err == nil && len(route.Status.Parents) > 0
}

// serves keeps one connection for all hosts, so that a new one is no part of the time.
func (e *edge) serves(name string) bool {
	request, err := http.NewRequestWithContext(e.b.Context(), http.MethodGet, fmt.Sprint("http://pod:", e.port), nil)
	e.must(err)
	request.Host = name + ".test"
	response, err := e.island.Client.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return err == nil && string(body) == "10.1.0.1 / "+name
}

// BenchmarkNewRoute creates a route with a header filter, to a Service that no route has named. It
// times the write until a request is answered that way, and until a bare watch sees it.
func BenchmarkNewRoute(b *testing.B) {
	for _, size := range []int{10, 3000} {
		b.Run(fmt.Sprintf("routes=%d", size), func(b *testing.B) { benchmarkNewRoute(b, size) })
	}
}

func benchmarkNewRoute(b *testing.B, size int) {
	e := startEdge(b, size)
	routes := e.Client.HTTPRoutes(e.Namespace.Name)
	now, err := routes.List(b.Context(), metav1.ListOptions{Limit: 1})
	e.must(err)
	bare, err := routes.Watch(b.Context(), metav1.ListOptions{ResourceVersion: now.ResourceVersion})
	e.must(err)
	defer bare.Stop()
	await := func(want watch.EventType, name string) {
		for event := range bare.ResultChan() {
			if route, ok := event.Object.(*gatewayv1.HTTPRoute); ok && event.Type == want && route.Name == name {
				return
			}
		}
		b.Fatal("the bare watch has ended")
	}

	var served comparison
	for i := 0; b.Loop(); i++ {
		name := fmt.Sprint("new", i)
		e.must(e.AddBackend(b.Context(), name, "10.1.0.1"))
		if i > 0 { // keeps the size
			e.must(routes.Delete(b.Context(), fmt.Sprint("new", i-1), metav1.DeleteOptions{}))
		}
		time.Sleep(*turnTime) // so that the writes which follow those are over

		var write errgroup.Group
		began := time.Now()
		write.Go(func() error {
			err := e.addRoute(name)
			if err != nil {
				bare.Stop()
			}
			return err
		})
		await(watch.Added, name)
		seen := time.Since(began)
		for !e.serves(name) {
			if time.Since(began) > testbed.Patience {
				b.Fatalf("%s was never served", name)
			}
		}
		served.add(time.Since(began), seen)
		e.must(write.Wait())
		await(watch.Modified, name)
	}
	b.ReportMetric(0, "ns/op")
	served.report(b, "served", "watch")
}

// staticConfig is what one would write by hand for the same routes. HAProxy is also their backend,
// as the cheapest server leaves the most of a difference to see.
const staticConfig = `
defaults
  mode http
  http-reuse safe
  timeout connect 5s
  timeout client 1m
  timeout server 1m
frontend static
  bind :9000
  option forwardfor
  http-request set-header x-forwarded-proto http
  use_backend plain if { req.hdr(host) -i plain.test }
  use_backend filter if { req.hdr(host) -i filter.test }
  use_backend late if { req.hdr(host) -i late.test }
backend plain
  server origin 10.1.0.1:9001
backend filter
  http-request set-header x-note filter
  server origin 10.1.0.1:9001
backend late
  http-request set-header x-late late
  server origin 10.1.0.1:9001
`

const originConfig = `
frontend origin
  mode http
  timeout client 1m
  bind :9001
  http-request return status 204
`

// BenchmarkHTTPRequests counts requests a second over kept connections, through postern's HAProxy
// and through a static one in turns.
func BenchmarkHTTPRequests(b *testing.B) {
	e := startEdge(b, 10)
	for _, config := range []string{originConfig, staticConfig} {
		file := filepath.Join(b.TempDir(), "haproxy.cfg")
		e.must(os.WriteFile(file, []byte("global\n  maxconn 1000\n"+config), 0o600))
		e.island.Start(b, testbed.Command(testbed.Program(b, "haproxy"), "-db", "-f", file))
	}
	e.Apply(b, "Service", "origin", "spec: {ports: [{port: 80}]}")
	e.Apply(b, "EndpointSlice", "origin", "addressType: IPv4, ports: [{port: 9001}], endpoints: [{addresses: [10.1.0.1]}]")
	e.must(e.SetRoute(b.Context(), "plain", "{backendRefs: [{name: origin, port: 80}]}"))
	e.must(e.SetRoute(b.Context(), "filter", fmt.Sprintf("{"+noteFilter+"backendRefs: [{name: origin, port: 80}]}", "filter")))
	// No route had this header when HAProxy started, so it is Lua's.
	late := strings.Replace(noteFilter, "X-Note", "X-Late", 1)
	e.must(e.SetRoute(b.Context(), "late", fmt.Sprintf("{"+late+"backendRefs: [{name: origin, port: 80}]}", "late")))

	pair, ports := contest{contenders: []contender{{name: "static", peer: true}, {name: "postern"}}}, []int32{9000, e.port}
	for _, name := range []string{"plain", "filter", "late"} {
		runOnce(b, name, func(b *testing.B) figures {
			for _, port := range ports {
				testbed.Retry(b, name+" is served", func() (float64, error) { return e.requestRate(name, port, *warmUp) })
			}
			results := make([][]figures, len(ports))
			for round := range *rounds {
				for place := range ports {
					i := (round + place) % len(ports)
					rate, err := e.requestRate(name, ports[i], *turnTime)
					if err != nil {
						b.Fatal(err)
					}
					results[i] = append(results[i], figures{"requests/s": rate})
				}
			}
			return pair.summarize(results)
		})
	}
}

// requestRate does without net/http, which would cost more than what is measured.
func (e *edge) requestRate(name string, port int32, duration time.Duration) (float64, error) {
	request := []byte("GET / HTTP/1.1\r\nHost: " + name + ".test\r\n\r\n")
	var count atomic.Int64
	var askers errgroup.Group
	began := time.Now()
	for range *clients {
		askers.Go(func() error {
			conn, err := e.island.Dial(e.b.Context(), "tcp", fmt.Sprint(":", port))
			if err != nil {
				return err
			}
			defer conn.Close()
			err = conn.SetDeadline(began.Add(duration + testbed.Patience))
			for lines := bufio.NewReader(conn); err == nil && time.Since(began) < duration; count.Add(1) {
				if _, err = conn.Write(request); err == nil {
					err = readNoContent(lines)
				}
			}
			return err
		})
	}
	err := askers.Wait()
	return float64(count.Load()) / time.Since(began).Seconds(), err
}

func readNoContent(lines *bufio.Reader) error {
	line, err := lines.ReadSlice('\n')
	if err == nil && !bytes.HasPrefix(line, []byte("HTTP/1.1 204")) {
		return fmt.Errorf("the answer is %q", line)
	}
	for err == nil && len(line) > len("\r\n") {
		line, err = lines.ReadSlice('\n')
	}
	return err
}
