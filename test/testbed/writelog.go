package testbed

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// WriteLog is a proxy to the API server that notes each attempt to write. Unlike resourceVersions,
// it also shows the writes that fail or change nothing.
type WriteLog struct {
	// Account reaches the API server through the proxy.
	Account Account

	next http.RoundTripper

	mu     sync.Mutex
	writes []string
}

// StartWriteLog puts a WriteLog between account and its API server.
func StartWriteLog(t testing.TB, account Account) *WriteLog {
	t.Helper()
	gate := StartWatchGate(t, account)
	gate.mu.Lock()
	defer gate.mu.Unlock()
	l := &WriteLog{Account: gate.Account, next: gate.proxy.Transport}
	gate.proxy.Transport = l
	return l
}

// RoundTrip implements http.RoundTripper.
func (l *WriteLog) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		l.mu.Lock()
		l.writes = append(l.writes, request.Method+" "+request.URL.Path)
		l.mu.Unlock()
	}
	return l.next.RoundTrip(request)
}

// Writes returns those so far to any of the resources, such as services, each as "METHOD PATH".
func (l *WriteLog) Writes(resources ...string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.writes), func(write string) bool {
		return !slices.ContainsFunc(strings.Split(write, "/"), func(segment string) bool { return slices.Contains(resources, segment) })
	})
}
