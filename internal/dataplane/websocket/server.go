package websocket

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"github.com/coder/websocket"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A Server is the HTTP side of a gateway's web port. It reads one request from each connection. Unlike an
// http.Server it leaves the connection to its caller, whose limits thus cover the request too.
type Server struct {
	// Proxies are those whose X-Forwarded-For is believed.
	Proxies []netip.Prefix
	// Ready decides the answer to a health check.
	Ready func() error
}

// ErrHealthCheck means that the request was a load balancer's health check, and has been answered.
var ErrHealthCheck = errors.New("a health check")

// Upgrade returns the connection inside the WebSocket that a client asks for, with the client's address as its
// RemoteAddr. It answers any other request, and returns an error. Close raw to interrupt it, and after an error.
func (s Server) Upgrade(raw net.Conn) (net.Conn, error) {
	under := &boundedConn{Conn: stream.Direct(raw)}
	head := &io.LimitedReader{R: under, N: maxHeaderBytes}
	w := &responseWriter{conn: under, reader: bufio.NewReader(head), header: http.Header{}}
	request, err := http.ReadRequest(w.reader)
	var ws *websocket.Conn
	switch {
	case err == nil:
		ws, err = s.answer(w, request)
	case head.N == 0:
		err = w.refuse(http.StatusRequestHeaderFieldsTooLarge, fmt.Sprintf("the request's headers are longer than %d bytes", maxHeaderBytes))
	case head.N == maxHeaderBytes, errors.Is(err, net.ErrClosed):
		return nil, fmt.Errorf("no HTTP request: %w", err)
	default: // the parser's error is dropped, because it may quote credentials
		err = w.refuse(http.StatusBadRequest, "this port takes a WebSocket over plain HTTP/1.1, and neither TLS nor plain SSH")
	}
	if err != nil {
		_ = w.send(request) // the client may have gone
		return nil, err
	}
	return &acceptedConn{conn: newConn(ws, under), under: under, client: clientAddr(raw.RemoteAddr(), request.Header, s.Proxies)}, nil
}

func (s Server) answer(w *responseWriter, request *http.Request) (*websocket.Conn, error) {
	path, upgrades := request.URL.Path, request.Header.Get("Upgrade") != ""
	switch {
	case !upgrades && (path == "/" || path == "/readyz"): // many load balancers ask for / by default
		if s.Ready() != nil {
			http.Error(w, "not ready", http.StatusServiceUnavailable) // anyone may ask, so the reason stays on the admin port
		} else {
			http.Error(w, "ok", http.StatusOK)
		}
		return nil, ErrHealthCheck
	case path != Path:
		return nil, w.refuse(http.StatusNotFound, "the WebSocket is at "+Path)
	case request.Header["Origin"] != nil:
		// No page is served here, so every page has another origin. Comparing it with Host would admit DNS rebinding.
		return nil, w.refuse(http.StatusForbidden, "a request with an Origin header comes from a web page, and is refused")
	case !upgrades:
		w.header.Set("Upgrade", "websocket")
		return nil, w.refuse(http.StatusUpgradeRequired,
			"this is SSH inside a WebSocket: use postern connect, and let each proxy on the way pass the Upgrade header")
	}
	ws, err := websocket.Accept(w, request, nil)
	if err != nil {
		return nil, fmt.Errorf("%.300s", err.Error())
	}
	return ws, nil
}

// A responseWriter collects a response until it is sent.
type responseWriter struct {
	conn   net.Conn
	reader *bufio.Reader
	status int
	header http.Header
	body   bytes.Buffer
}

func (w *responseWriter) Header() http.Header         { return w.header }
func (w *responseWriter) WriteHeader(status int)      { w.status = status }
func (w *responseWriter) Write(p []byte) (int, error) { return w.body.Write(p) }

// refuse returns the reason as an error.
func (w *responseWriter) refuse(status int, reason string) error {
	http.Error(w, "postern: "+reason, status)
	return errors.New(reason)
}

// send takes a nil request for one that could not be parsed.
func (w *responseWriter) send(request *http.Request) error {
	response := http.Response{
		StatusCode: w.status, ProtoMajor: 1, ProtoMinor: 1, Header: w.header, Request: request,
		Body: io.NopCloser(&w.body), ContentLength: int64(w.body.Len()), Close: w.status != http.StatusSwitchingProtocols,
	}
	out := bufio.NewWriter(w.conn)
	return cmp.Or(response.Write(out), out.Flush())
}

// Hijack sends the response that accepts the upgrade.
func (w *responseWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return w.conn, bufio.NewReadWriter(w.reader, bufio.NewWriter(w.conn)), w.send(nil)
}

// An acceptedConn is the gateway's end of a WebSocket.
type acceptedConn struct {
	*conn
	under  *boundedConn
	client net.Addr
}

func (c *acceptedConn) RemoteAddr() net.Addr { return c.client }

// Trust lifts the limit on the bytes that the client may send. Call it once the client has logged in.
func (c *acceptedConn) Trust() { c.under.trusted.Store(true) }

// maxUntrustedBytes leaves room for the framing of all that SSH accepts before a login.
const maxUntrustedBytes = 512 << 10

var errLongLogin = fmt.Errorf("more than %d bytes of HTTP and WebSocket frames came before a login", maxUntrustedBytes)

// A boundedConn counts what SSH's own limit cannot see: headers, pings and empty messages.
type boundedConn struct {
	net.Conn
	trusted  atomic.Bool
	received int
}

func (c *boundedConn) NetConn() net.Conn { return c.Conn }

func (c *boundedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.trusted.Load() {
		return n, err
	}
	c.received += n
	if c.received > maxUntrustedBytes {
		return 0, errLongLogin
	}
	return n, err
}
