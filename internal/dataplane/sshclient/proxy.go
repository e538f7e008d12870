package sshclient

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"golang.org/x/net/proxy"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// askProxy has the proxy at the other end of conn connect to an address.
func askProxy(ctx context.Context, conn stream.Conn, hop rule.Hop, to address.Address) error {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("no answer within %s", handshakeTimeout))
	defer cancel()
	stop := context.AfterFunc(ctx, conn.Reset)
	ask := askSOCKS5
	if hop.Scheme == rule.HTTP {
		ask = askHTTP
	}
	err := ask(conn, hop, to)
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}

func askSOCKS5(conn stream.Conn, hop rule.Hop, to address.Address) error {
	var auth *proxy.Auth
	if hop.User != "" {
		auth = &proxy.Auth{User: hop.User, Password: hop.Password}
	}
	dialer, err := proxy.SOCKS5("tcp", hop.Address.String(), auth, connected{conn})
	if err == nil {
		_, err = dialer.Dial("tcp", to.String())
	}
	if wrapped, ok := errors.AsType[*net.OpError](err); ok {
		return wrapped.Err // the rest repeats the addresses
	}
	return err
}

// connected is a dialer whose connection is made already.
type connected struct{ conn stream.Conn }

func (c connected) Dial(string, string) (net.Conn, error) { return stream.AsNetConn(c.conn), nil }

func askHTTP(conn stream.Conn, hop rule.Hop, to address.Address) error {
	const longestReply = 16 << 10
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: to.String()}, Host: to.String(), Header: http.Header{"User-Agent": {"postern"}},
	}
	if hop.User != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(hop.User+":"+hop.Password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	reader := bufio.NewReader(byteByByte{io.LimitReader(conn, longestReply)})
	reply, err := http.ReadResponse(reader, request) //nolint:bodyclose // the body is the stream
	if err == nil && reply.StatusCode/100 != 2 {
		err = fmt.Errorf("the proxy answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	return err
}

// byteByByte keeps a bufio.Reader from reading past the proxy's reply, into the target's first bytes.
type byteByByte struct{ io.Reader }

func (b byteByByte) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(1, len(p))]) }
