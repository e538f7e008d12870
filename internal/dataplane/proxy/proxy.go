// Package proxy asks an HTTP or SOCKS5 proxy to connect to an address. It must not import SSH or the access policy.
package proxy

import (
	"bufio"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"
)

// Credentials are what a proxy is logged in to with. They are not sent if User is empty.
type Credentials struct{ User, Password string }

// AskSOCKS5 has the proxy at the other end of conn connect to a host:port. Close conn to interrupt it.
func AskSOCKS5(conn net.Conn, login Credentials, to string) error {
	var auth *proxy.Auth
	if login.User != "" {
		auth = &proxy.Auth{User: login.User, Password: login.Password}
	}
	dialer, err := proxy.SOCKS5("tcp", "", auth, connected{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", to)
	}
	if wrapped, ok := errors.AsType[*net.OpError](err); ok {
		return wrapped.Err // the rest repeats the addresses
	}
	return err
}

// connected is a dialer whose connection is made already.
type connected struct{ conn net.Conn }

func (c connected) Dial(string, string) (net.Conn, error) { return c.conn, nil }

// A StatusError is the status with which an HTTP proxy refused.
type StatusError int

func (s StatusError) Error() string {
	return fmt.Sprintf("the proxy answered %d %s", int(s), http.StatusText(int(s)))
}

// AskHTTP is like AskSOCKS5, and uses CONNECT.
func AskHTTP(conn net.Conn, login Credentials, to string) error {
	const longestReply = 16 << 10
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: to}, Host: to, Header: http.Header{"User-Agent": {"postern"}}}
	if login.User != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(login.User+":"+login.Password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	reader := bufio.NewReader(byteByByte{io.LimitReader(conn, longestReply)})
	reply, err := http.ReadResponse(reader, request) //nolint:bodyclose // the body is the stream
	if err == nil && reply.StatusCode/100 != 2 {
		err = StatusError(reply.StatusCode)
	}
	return err
}

// byteByByte keeps a bufio.Reader from reading past the proxy's reply, into the target's first bytes.
type byteByByte struct{ io.Reader }

func (b byteByByte) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(1, len(p))]) }
