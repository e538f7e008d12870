// Probe is the server and the client in the pods of test/node.
//
//	probe serve [CERT KEY]    answers HTTP on port 8080 or, with a certificate, HTTPS on port 8443
//	probe get URL             prints the body of one response
//	probe hold HOST:PORT      prints one response, keeps the connection open, and prints how it ended
//	probe lookup NAME         prints a name's addresses
//	probe traffic URL         makes one new connection after another, and prints "ok" or "failed" for each
//
// The server answers a request with its pod's name, as JSON. There are two exceptions: /advertised answers with the variable
// ADVERTISED, and /ready fails while the file /dev/shm/unready exists.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

const (
	requestTimeout  = 20 * time.Second
	trafficInterval = 40 * time.Millisecond
	trafficLimit    = 10 * time.Minute
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "serve":
		return http.ListenAndServe(":8080", http.HandlerFunc(answer))
	case len(args) == 3 && args[0] == "serve":
		return http.ListenAndServeTLS(":8443", args[1], args[2], http.HandlerFunc(answer))
	case len(args) == 2 && args[0] == "get":
		return get(args[1], os.Stdout)
	case len(args) == 2 && args[0] == "hold":
		return hold(args[1])
	case len(args) == 2 && args[0] == "lookup":
		addresses, err := net.DefaultResolver.LookupHost(context.Background(), args[1])
		fmt.Println(strings.Join(addresses, "\n"))
		return err
	case len(args) == 2 && args[0] == "traffic":
		traffic(args[1])
		return nil
	}
	return errors.New("usage: probe serve [CERT KEY] | get URL | hold HOST:PORT | lookup NAME | traffic URL")
}

func answer(w http.ResponseWriter, request *http.Request) {
	switch request.URL.Path {
	case "/advertised":
		_, _ = io.WriteString(w, os.Getenv("ADVERTISED")) // the client may have left
	case "/ready":
		if _, err := os.Stat("/dev/shm/unready"); err == nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	default:
		_ = json.NewEncoder(w).Encode(map[string]string{"pod": os.Getenv("HOSTNAME")}) // the client may have left
	}
}

func hold(addr string) error {
	dialer := net.Dialer{Timeout: requestTimeout}
	conn, err := dialer.DialContext(context.Background(), "tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(trafficLimit)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "GET / HTTP/1.1\r\nHost: probe\r\n\r\n"); err != nil {
		return err
	}
	_, err = io.Copy(os.Stdout, conn)
	fmt.Println("ended:", err)
	return nil
}

func get(url string, body io.Writer) error {
	client := http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	_, err = io.Copy(body, response.Body)
	return err
}

func traffic(url string) {
	for end := time.Now().Add(trafficLimit); time.Now().Before(end); time.Sleep(trafficInterval) {
		if err := get(url, io.Discard); err != nil {
			fmt.Println("failed at", time.Now().Format("15:04:05.000"), err)
		} else {
			fmt.Println("ok")
		}
	}
}
