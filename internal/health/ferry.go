package health

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
)

// The ports are below the kernel's ephemeral range, where an outgoing connection could take
// a port before its rule arrives.
const firstPort, portCount = 10000, 22768

// ServeFerry adds the endpoints that ferry's control plane calls. reserved reports whether a
// rule or an import names a port, even if nothing listens there yet.
func ServeFerry(mux *http.ServeMux, ready func() error, reserved func(port uint16) bool) {
	var mu sync.Mutex
	start, tried := rand.IntN(portCount), 0 //nolint:gosec // it is random only so that replicas and restarts seldom pick the same port
	mux.Handle("GET /health", probe(ready))
	mux.HandleFunc("GET /ports/unused", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for tried < portCount {
			port := uint16(firstPort + (start+tried)%portCount)
			tried++
			if reserved(port) {
				continue
			}
			if listener, err := (&net.ListenConfig{}).Listen(r.Context(), "tcp", fmt.Sprint(":", port)); err == nil {
				_ = listener.Close()
				_, _ = fmt.Fprint(w, port)
				return
			}
		}
		http.Error(w, "every port has been handed out (a restart frees those that no rule uses)", http.StatusServiceUnavailable)
	})
}
