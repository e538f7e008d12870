package health

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
)

// Below the kernel's ephemeral ports, which an outgoing connection could take
// before the rule for one arrives.
const firstPort, portCount = 10000, 22768

// ServeFerry adds what ferry's control plane calls. spokenFor tells of ports that a
// rule or an import names, though nothing may listen there yet.
func ServeFerry(mux *http.ServeMux, ready func() error, spokenFor func(port uint16) bool) {
	var mu sync.Mutex
	start, tried := rand.IntN(portCount), 0 // at random, so that replicas and restarts seldom meet
	mux.Handle("GET /health", Check(ready))
	mux.HandleFunc("GET /ports/unused", func(w http.ResponseWriter, r *http.Request) {
		if err := ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		for tried < portCount {
			port := uint16(firstPort + (start+tried)%portCount)
			if tried++; spokenFor(port) {
				continue
			}
			if probe, err := (&net.ListenConfig{}).Listen(r.Context(), "tcp", fmt.Sprint(":", port)); err == nil {
				_ = probe.Close()
				_, _ = fmt.Fprint(w, port)
				return
			}
		}
		http.Error(w, "every port has been handed out (a restart frees those that no rule uses)", http.StatusServiceUnavailable)
	})
}
