package testbed

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
)

// WatchGate is a proxy to the API server that can fail the lists and watches of one kind of
// ConfigMap. After a real outage the kinds come back in any order; here the test picks it.
// It can also throttle requests, hang them, and end watches.
type WatchGate struct {
	// Account reaches the API server through the gate.
	Account Account

	proxy *httputil.ReverseProxy

	mu         sync.Mutex
	blocked    map[string]bool // by kind
	throttled  string          // a part of the path; "" for none
	retryAfter time.Duration
	hung       func(*http.Request) bool
	turnedAway int
	underway   map[*http.Request]context.CancelFunc
}

// StartWatchGate puts a gate, open at first, between account and its API server.
func StartWatchGate(t testing.TB, account Account) *WatchGate {
	t.Helper()
	transport, err := rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: account.ca}})
	must(t, err)
	g := &WatchGate{
		Account:  account,
		proxy:    httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: account.Addr}),
		blocked:  map[string]bool{},
		underway: map[*http.Request]context.CancelFunc{},
	}
	g.proxy.Transport = transport
	g.proxy.ErrorLog = log.New(io.Discard, "", 0) // broken requests are the point

	server := httptest.NewTLSServer(http.HandlerFunc(g.serve))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	g.Account.Addr = server.Listener.Addr().String()
	g.Account.ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return g
}

// Block breaks the watches that select a kind, and fails new lists and watches of it until Unblock.
func (g *WatchGate) Block(kind string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.blocked[kind] = true
	for request, cancel := range g.underway {
		if selectsKind(request, kind) {
			cancel()
		}
	}
}

// Unblock lets a kind through again.
func (g *WatchGate) Unblock(kind string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.blocked, kind)
}

// Throttle answers new requests for a resource, such as configmaps, with 429 and Retry-After, as Priority and
// Fairness does. "/" stands for every resource. Open watches go on.
func (g *WatchGate) Throttle(resource string, retryAfter time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.throttled, g.retryAfter = resource, retryAfter
}

// Unthrottle lets new requests through again.
func (g *WatchGate) Unthrottle() { g.Throttle("", 0) }

// Hang leaves the new requests that match without an answer, until their client gives up. nil matches none.
func (g *WatchGate) Hang(matches func(*http.Request) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hung = matches
}

// Rejected counts the requests that were throttled or left hanging.
func (g *WatchGate) Rejected() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.turnedAway
}

// EndWatches closes the open watches, as a proxy with a time limit does.
func (g *WatchGate) EndWatches() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for request, cancel := range g.underway {
		if request.URL.Query().Has("watch") {
			cancel()
		}
	}
}

// reject throttles or hangs a request if it should be, and reports whether it did.
func (g *WatchGate) reject(w http.ResponseWriter, request *http.Request) bool {
	g.mu.Lock()
	throttle, retryAfter := g.throttled != "" && strings.Contains(request.URL.Path, g.throttled), g.retryAfter
	hang := g.hung != nil && g.hung(request)
	if throttle || hang {
		g.turnedAway++
	}
	g.mu.Unlock()
	if throttle {
		w.Header().Set("Retry-After", fmt.Sprint(int(retryAfter.Seconds())))
		http.Error(w, "Too many requests, please try again later.", http.StatusTooManyRequests)
	} else if hang {
		_, _ = io.Copy(io.Discard, request.Body) // only then does the server notice that the client has gone
		<-request.Context().Done()
	}
	return throttle || hang
}

func (g *WatchGate) serve(w http.ResponseWriter, request *http.Request) {
	if g.reject(w, request) {
		return
	}
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	if !g.admit(request, cancel) {
		http.Error(w, "blocked by the test", http.StatusServiceUnavailable)
		return
	}
	defer g.forget(request)
	g.proxy.ServeHTTP(w, request.WithContext(ctx))
}

func (g *WatchGate) admit(request *http.Request, cancel context.CancelFunc) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for kind := range g.blocked {
		if selectsKind(request, kind) {
			return false
		}
	}
	g.underway[request] = cancel
	return true
}

func (g *WatchGate) forget(request *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.underway, request)
}

func selectsKind(request *http.Request, kind string) bool {
	selector, err := labels.Parse(request.URL.Query().Get("labelSelector"))
	return err == nil && !selector.Empty() && selector.Matches(labels.Set{LabelKey: kind})
}
