package websocket

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"

	"github.com/postern-dev/postern/internal/policy/address"
)

var defaultPorts = map[string]string{"ws": "80", "wss": "443", "http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// ParseURL reads ws://HOST[:PORT][/PATH], or the same with wss. The default path is Path. A user and a password
// are sent as basic authentication, for an ingress that wants it. An error never quotes the text.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Scheme != "ws" && u.Scheme != "wss" || u.Hostname() == "" || u.Fragment != "" || endsInCredentials(u) {
		return nil, errors.New("a WebSocket's URL is wss://HOST[:PORT][/PATH], or ws:// without TLS, with any password percent-encoded")
	}
	if _, err := address.Port(cmp.Or(u.Port(), defaultPorts[u.Scheme])); err != nil {
		return nil, err
	}
	if u.Path == "" || u.Path == "/" {
		u.Path, u.RawPath = Path, ""
	}
	return u, nil
}

// endsInCredentials reports whether a character of a password ended the URL's host early. What was taken
// for the host and the path then holds the credentials.
func endsInCredentials(u *url.URL) bool {
	return strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@")
}

// Redact returns a URL without the parts that may hold credentials: the user, the password and the query.
func Redact(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
}

// hostHeader leaves out a default port and a trailing dot, because some ingresses compare the header with a route's host as it is.
func hostHeader(u *url.URL) string {
	withPort := net.JoinHostPort(strings.TrimSuffix(u.Hostname(), "."), cmp.Or(u.Port(), defaultPorts[u.Scheme]))
	return strings.TrimSuffix(withPort, ":"+defaultPorts[u.Scheme])
}
