package websocket

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/coder/websocket"

	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/printable"
)

// maxHeaderBytes bounds the head of a request or a response. It leaves room for the cookies of an authenticating proxy.
const maxHeaderBytes = 32 << 10

var errSSHPort = errors.New("this port speaks plain SSH (leave out the URL's scheme, or use the address of --web-listen)")

// upgrade opens a WebSocket over a connection to the URL's host.
func upgrade(ctx context.Context, under net.Conn, u *url.URL) (net.Conn, error) {
	layers := []*stream.Batcher{{Conn: stream.Direct(under)}}
	if u.Scheme == "wss" {
		encrypted, err := encrypt(ctx, layers[0], u.Hostname())
		if err != nil {
			return nil, err
		}
		layers = []*stream.Batcher{{Conn: encrypted}, layers[0]}
	}
	client := &http.Client{
		Transport:     singleExchange{layers[0]},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	options := &websocket.DialOptions{HTTPClient: client, Host: hostHeader(u), HTTPHeader: http.Header{"User-Agent": {"postern"}}}
	ws, response, err := websocket.Dial(ctx, u.String(), options) //nolint:bodyclose // the library closes it
	if errors.Is(err, websocket.ErrBadStatus) {
		return nil, explainStatus(response)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err // the rest quotes the URL
	}
	if err != nil {
		return nil, err
	}
	return newConn(ws, under, layers...), nil
}

// A singleExchange makes one request over a connection. An http.Transport would
// log to standard error if the peer spoke first, as an SSH server does.
type singleExchange struct{ conn net.Conn }

func (s singleExchange) RoundTrip(request *http.Request) (*http.Response, error) {
	if err := request.Write(s.conn); err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: s.conn, N: maxHeaderBytes}
	reader := bufio.NewReader(limited)
	if start, _ := reader.Peek(len("SSH-")); string(start) == "SSH-" {
		return nil, errSSHPort
	}
	response, err := http.ReadResponse(reader, request)
	if err != nil {
		return nil, fmt.Errorf("no HTTP response: %.200s (check the port, and whether it needs ws:// or wss://)", printable.String(err.Error()))
	}
	if response.StatusCode != http.StatusSwitchingProtocols {
		response.Body = http.NoBody // the library would wait for it
		return response, nil
	}
	limited.N = math.MaxInt64
	response.Body = struct {
		io.Reader
		io.WriteCloser
	}{reader, s.conn}
	return response, nil
}

func explainStatus(response *http.Response) error {
	advice := "the ingress, and each proxy on the way, must pass WebSocket upgrades to the gateway's --web-listen port"
	switch status := response.StatusCode; {
	case status/100 == 3:
		return explainRedirect(response)
	case status == http.StatusUnauthorized:
		advice = "a proxy in front of the gateway wants a login: give it as USER:PASSWORD@ in the URL, or have the path exempted"
	case status == http.StatusNotFound:
		advice = "check the host and the path: the ingress must lead them to " + Path + " on the gateway's --web-listen port"
	case status == http.StatusBadGateway, status == http.StatusServiceUnavailable, status == http.StatusGatewayTimeout:
		advice = "the ingress has no gateway to pass it to: check that one is ready, and runs with --web-listen"
	}
	return fmt.Errorf("the upgrade to a WebSocket was answered with %s (%s)", statusText(response), advice)
}

// explainRedirect is for every redirect. None is followed, because it could lead credentials to another host or out of TLS.
func explainRedirect(response *http.Response) error {
	to, err := response.Location()
	if err != nil {
		to = response.Request.URL
	}
	to.Scheme = strings.Replace(to.Scheme, "http", "ws", 1)
	return fmt.Errorf("the answer is a redirect to %.200s, which is not followed (if that is the gateway, use that URL; "+
		"if it is a login page, have the path exempted from that login)", printable.String(Redact(to)))
}

func statusText(response *http.Response) string {
	return strings.TrimSpace(fmt.Sprintf("%d %s", response.StatusCode, http.StatusText(response.StatusCode)))
}

func explainTLSError(err error) error {
	if record, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		if strings.HasPrefix(string(record.RecordHeader[:]), "SSH-") {
			return errSSHPort
		}
		return errors.New("this port does not speak TLS (use the port of the ingress that does, or a URL without TLS)")
	}
	invalid, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok {
		return err
	}
	advice := "add its CA to the system's trusted roots, or on Linux name the CA's file in SSL_CERT_FILE"
	if errors.As(err, new(x509.HostnameError)) {
		advice = "use a name that it has, or give the ingress a certificate for this one"
	} else if errors.As(err, new(x509.CertificateInvalidError)) {
		advice = "have it replaced, and check this machine's clock"
	}
	return fmt.Errorf("the certificate is not trusted: %.300s (%s)", printable.String(invalid.Err.Error()), advice)
}
