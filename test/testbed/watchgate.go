package testbed

import (
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
)

// WatchGate is a proxy to the API server that can fail the lists and watches of one kind of
// ConfigMap. After a real outage the kinds come back in any order; here the test picks it.
type WatchGate struct {
	// Account reaches the API server through the gate.
	Account Account

	proxy *httputil.ReverseProxy

	mu       sync.Mutex
	blocked  map[string]bool // by kind
	underway map[*http.Request]context.CancelFunc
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

func (g *WatchGate) serve(w http.ResponseWriter, request *http.Request) {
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
