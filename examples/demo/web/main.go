// Command web is the demo's private service. It listens on a free loopback port and prints the
// address.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"
)

func main() {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())

	http.HandleFunc("/", page)
	http.HandleFunc("/ticks", ticks)
	server := http.Server{ReadHeaderTimeout: time.Minute}
	log.Fatal(server.Serve(listener))
}

func page(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintln(w, "Hello from behind the gateway.")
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
