// Command web is the demo's private service. It listens on a free loopback port and prints the address. It also listens on each unix
// socket that is named as an argument, and stands in there for a Service of that name.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

func main() {
	for _, socket := range os.Args[1:] {
		go serve(listen("unix", socket), "the stand-in for "+filepath.Base(socket))
	}
	listener := listen("tcp", "127.0.0.1:0")
	fmt.Println(listener.Addr())
	serve(listener, "behind the gateway")
}

func listen(network, address string) net.Listener {
	listener, err := new(net.ListenConfig).Listen(context.Background(), network, address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

func serve(listener net.Listener, name string) {
	pages := http.NewServeMux()
	pages.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprintf(w, "Hello from %s.\n", name) //nolint:gosec // the name is an argument of this program, and is sent as plain text
	})
	pages.HandleFunc("/ticks", ticks)
	server := http.Server{Handler: pages, ReadHeaderTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}

// ticks never ends its response, so a client that sees the end has been cut off.
func ticks(w http.ResponseWriter, r *http.Request) {
	// Otherwise a browser holds back the first lines while it guesses their type.
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	for n := 1; ; n++ {
		fmt.Fprintln(w, "tick", n)
		w.(http.Flusher).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-time.After(400 * time.Millisecond):
		}
	}
}
