package sshclient

import (
	"context"
	"fmt"

	"github.com/postern-dev/postern/internal/dataplane/proxy"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
)

// askProxy has the proxy at the other end of conn connect to an address.
func askProxy(ctx context.Context, conn stream.Conn, hop rule.Hop, to address.Address) error {
	ctx, cancel := context.WithTimeoutCause(ctx, handshakeTimeout, fmt.Errorf("no answer within %s", handshakeTimeout))
	defer cancel()
	stop := context.AfterFunc(ctx, conn.Reset)
	ask := proxy.AskSOCKS5
	if hop.Scheme == rule.HTTP {
		ask = proxy.AskHTTP
	}
	err := ask(stream.AsNetConn(conn), proxy.Credentials{User: hop.User, Password: hop.Password}, to.String())
	if !stop() {
		return context.Cause(ctx)
	}
	return err
}
