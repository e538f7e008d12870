package testbed

import (
	"context"
	"net"
	"net/http"
	"testing"

	"github.com/coder/websocket"
)

// WebAddr returns the address of a gateway that runs with --web-listen.
func (g *Gateway) WebAddr() string {
	g.t.Helper()
	return g.loggedAddress("listening for WebSockets")
}

// Upgrade asks for a WebSocket at /ssh over a connection that is already made. It uses the library
// and not postern's own client. The status is that of the response, or 0 if there was none.
func Upgrade(t testing.TB, conn net.Conn, header http.Header) (ws *websocket.Conn, status int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
	options := &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}, HTTPHeader: header}
	ws, response, err := websocket.Dial(ctx, "ws://web.test/ssh", options) //nolint:bodyclose // the library closes it
	if err == nil {
		t.Cleanup(func() { _ = ws.CloseNow() })
	}
	if response == nil {
		return nil, 0
	}
	return ws, response.StatusCode
}

// OverWebSocket returns the connection inside a WebSocket that it opens over conn.
func OverWebSocket(t testing.TB, conn net.Conn, header http.Header) net.Conn {
	t.Helper()
	ws, status := Upgrade(t, conn, header)
	if ws == nil {
		t.Fatalf("the upgrade was answered with the status %d", status)
	}
	return websocket.NetConn(context.Background(), ws, websocket.MessageBinary)
}
