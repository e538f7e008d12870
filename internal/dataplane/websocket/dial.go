package websocket

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/postern-dev/postern/internal/dataplane/proxy"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const dialTimeout = 10 * time.Second

var proxySchemes = []string{"http", "https", "socks5", "socks5h"}

// Dial opens a WebSocket to a URL as ParseURL reads it, through the proxy that HTTPS_PROXY (for wss), HTTP_PROXY
// (for ws) and NO_PROXY name. The connection outlives ctx, keeps itself from looking idle to a proxy, and has no
// half-close. An error names the URL without its credentials, and says what to do.
func Dial(ctx context.Context, rawURL string) (net.Conn, error) {
	return open(ctx, rawURL, connect)
}

// Client is like Dial, over a connection to the URL's host that is made already. The caller closes that after an error.
func Client(ctx context.Context, under net.Conn, rawURL string) (net.Conn, error) {
	return open(ctx, rawURL, func(context.Context, *url.URL) (net.Conn, error) { return under, nil })
}

func open(ctx context.Context, rawURL string, connect func(context.Context, *url.URL) (net.Conn, error)) (net.Conn, error) {
	u, err := ParseURL(rawURL)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, fmt.Errorf("no answer within %s", dialTimeout))
	defer cancel()
	under, err := connect(ctx, u)
	var opened net.Conn
	if err == nil {
		opened, err = negotiate(ctx, under, func() (net.Conn, error) { return upgrade(ctx, under, u) })
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Redact(u), err)
	}
	return opened, nil
}

// negotiate runs a handshake over a connection, and closes that if the handshake fails or ctx ends first.
func negotiate(ctx context.Context, under net.Conn, handshake func() (net.Conn, error)) (net.Conn, error) {
	stop := context.AfterFunc(ctx, func() { _ = under.Close() })
	result, err := handshake()
	if !stop() || err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = under.Close()
		return nil, err
	}
	return result, nil
}

// connect returns a connection to the URL's host.
func connect(ctx context.Context, u *url.URL) (net.Conn, error) {
	via, variable, err := proxyFor(u)
	if err != nil {
		return nil, err
	}
	if via == nil {
		return (&net.Dialer{}).DialContext(ctx, "tcp", hostPort(u))
	}
	toProxy, err := (&net.Dialer{}).DialContext(ctx, "tcp", hostPort(via))
	var through net.Conn
	if err == nil {
		through, err = negotiate(ctx, toProxy, func() (net.Conn, error) { return askProxy(ctx, toProxy, via, hostPort(u)) })
	}
	if err == nil {
		return through, nil
	}
	advice := fmt.Sprintf("check %s, or add %s to NO_PROXY", variable, u.Hostname())
	if status, refused := errors.AsType[proxy.StatusError](err); status == http.StatusProxyAuthRequired {
		advice = fmt.Sprintf("put a valid user and password in %s, as %s://USER:PASSWORD@%s", variable, via.Scheme, via.Host)
	} else if refused {
		advice = fmt.Sprintf("the proxy must allow CONNECT to %s; if the gateway can be reached without it, add %s to NO_PROXY",
			hostPort(u), u.Hostname())
	}
	return nil, fmt.Errorf("through %s://%s: %w (%s)", via.Scheme, via.Host, err, advice)
}

// proxyFor returns nil for a direct connection. Otherwise it also returns the variable that names the proxy.
func proxyFor(u *url.URL) (via *url.URL, variable string, err error) {
	environment := httpproxy.FromEnvironment()
	variable, value, scheme := "HTTP_PROXY", environment.HTTPProxy, "http"
	if u.Scheme == "wss" {
		variable, value, scheme = "HTTPS_PROXY", environment.HTTPSProxy, "https"
	}
	// The library ignores a value that it cannot parse, so a stand-in shows whether the host is exempt.
	exemptions := httpproxy.Config{HTTPProxy: "proxy", HTTPSProxy: "proxy", NoProxy: environment.NoProxy}
	target := &url.URL{Scheme: scheme, Host: u.Host}
	if standIn, _ := exemptions.ProxyFunc()(target); standIn == nil || value == "" {
		return nil, "", nil
	}
	via, err = environment.ProxyFunc()(target)
	if err != nil || via == nil || !slices.Contains(proxySchemes, via.Scheme) || endsInCredentials(via) {
		return nil, "", fmt.Errorf("%s is not http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT, with any password percent-encoded",
			variable)
	}
	return via, variable, nil
}

// askProxy uses CONNECT for ws too, because few proxies pass on an upgrade.
func askProxy(ctx context.Context, toProxy net.Conn, via *url.URL, to string) (_ net.Conn, err error) {
	login := proxy.Credentials{User: via.User.Username()}
	login.Password, _ = via.User.Password()
	switch via.Scheme {
	case "socks5", "socks5h":
		return toProxy, proxy.AskSOCKS5(toProxy, login, to)
	case "https":
		if toProxy, err = encrypt(ctx, stream.Direct(toProxy), via.Hostname()); err != nil {
			return nil, err
		}
	}
	return toProxy, proxy.AskHTTP(toProxy, login, to)
}

func encrypt(ctx context.Context, under net.Conn, host string) (net.Conn, error) {
	encrypted := tls.Client(under, &tls.Config{ServerName: host, NextProtos: []string{"http/1.1"}, MinVersion: tls.VersionTLS12})
	return encrypted, explainTLSError(encrypted.HandshakeContext(ctx))
}
