package sshclient

import (
	"context"
	"errors"
	"net"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/dataplane/websocket"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// dialWebSocket is for a hop that is dialled first, which goes through the proxy that the environment names.
func dialWebSocket(ctx context.Context, hop rule.Hop) (stream.Conn, error) {
	conn, err := websocket.Dial(ctx, hop.URL())
	if err != nil {
		return nil, err
	}
	return webSocket{conn}, nil
}

// openWebSocket is for a hop that earlier hops have connected to. After an error, under is reset.
func openWebSocket(ctx context.Context, under stream.Conn, hop rule.Hop) (stream.Conn, error) {
	conn, err := websocket.Client(ctx, stream.AsNetConn(under), hop.URL())
	if err != nil {
		under.Reset()
		return nil, err
	}
	return webSocket{conn}, nil
}

// A webSocket only ever carries a link. The streams inside that have their own half-close and reset.
type webSocket struct{ net.Conn }

func (w webSocket) NetConn() net.Conn   { return w.Conn }
func (webSocket) CloseWrite() error     { return errors.ErrUnsupported }
func (w webSocket) Reset()              { _ = w.Close() }
func (webSocket) Gone() <-chan struct{} { return nil }
