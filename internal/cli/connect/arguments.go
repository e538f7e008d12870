package connect

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/dataplane/websocket"
	"github.com/postern-dev/postern/internal/policy/address"
)

// A gateway is where to connect, and as whom.
type gateway struct {
	user    string          // empty if none was given
	address address.Address // also its name in known_hosts
	url     string          // of a WebSocket; it may hold a password
	name    string          // for messages
}

// parseGateway reads [USER@]HOST[:PORT], the same after ssh://, or [USER@]URL of a WebSocket. A user's name may contain @.
func parseGateway(text string) (g gateway, err error) {
	text, _ = address.CutScheme(strings.TrimSpace(text), "ssh://")
	beforeURL, _, isURL := strings.Cut(text, "://")
	if at := strings.LastIndex(beforeURL, "@"); at >= 0 {
		g.user, text = text[:at], text[at+1:]
	}
	if isURL {
		return g.withURL(text)
	}
	host, port, err := net.SplitHostPort(text)
	if _, notIP := netip.ParseAddr(strings.Trim(text, "[]")); notIP == nil || !strings.Contains(text, ":") {
		host, port, err = strings.Trim(text, "[]"), "22", nil
	}
	if err == nil {
		g.address, err = hostAndPort(host, port)
	}
	if err != nil {
		return g, fmt.Errorf("the gateway is [USER@]HOST[:PORT] or wss://HOST[/PATH]: %w", err)
	}
	g.name = g.address.String()
	return g, nil
}

func (g gateway) withURL(text string) (gateway, error) {
	u, err := websocket.ParseURL(text)
	if err != nil {
		return g, err
	}
	if _, isForIngress := u.User.Password(); !isForIngress {
		g.user, u.User = cmp.Or(g.user, u.User.Username()), nil
	}
	port := "443"
	if u.Scheme == "ws" {
		port = "80"
	}
	g.url, g.name = u.String(), websocket.Redact(u)
	g.address, err = hostAndPort(u.Hostname(), cmp.Or(u.Port(), port))
	return g, err
}

func hostAndPort(host, portText string) (address.Address, error) {
	port, err := address.Port(portText)
	if err != nil {
		return address.Address{}, err
	}
	parsed, err := address.TCP(host, uint32(port))
	if err == nil && parsed.Host == "" {
		err = fmt.Errorf("%q is no host", host)
	}
	return parsed, err
}

func (g gateway) dial(ctx context.Context) (net.Conn, error) {
	if g.url != "" {
		return websocket.Dial(ctx, g.url)
	}
	return (&net.Dialer{Timeout: stream.DialTimeout}).DialContext(ctx, "tcp", g.address.String())
}

// parseForward reads [LOCALPORT:]TARGET. The port is 0 if none is given.
func parseForward(text string) (port uint16, target address.Address, err error) {
	rest := strings.TrimSpace(text)
	if first, after, found := strings.Cut(rest, ":"); found && first != "" && strings.Trim(first, "0123456789") == "" {
		port, err = address.Port(first)
		rest = after
	}
	if err == nil {
		target, err = address.Parse(rest)
	}
	if err == nil && target.Host == "" && target.Path == "" {
		err = fmt.Errorf("%q has no host", rest)
	}
	if err != nil {
		return 0, target, fmt.Errorf("%q is not [LOCALPORT:]TARGET: %w (a command goes after --)", text, err)
	}
	return port, target, nil
}
