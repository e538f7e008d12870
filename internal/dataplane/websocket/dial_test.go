package websocket

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func assertExplains(t *testing.T, url string, parts ...string) {
	t.Helper()
	conn, err := Dial(t.Context(), url)
	if err == nil {
		conn.Close()
		t.Fatalf("%s was opened", url)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s:\ngot  %v\nwant %q, and no secret", url, err, part)
		}
	}
}

func serve(t *testing.T, handler http.HandlerFunc) (addr string) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestAURLIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]string{
		"wss://gw":                        "wss://gw/ssh gw",
		" WSS://gw.:443/\r\n":             "wss://gw.:443/ssh gw",
		"ws://u:secret@gw:443/a/b?secret": "ws://gw:443/a/b gw:443",
		"ws://[fd00::1]":                  "ws://[fd00::1]/ssh [fd00::1]",
	} {
		if u, err := ParseURL(text); err != nil || Redact(u)+" "+hostHeader(u) != want {
			t.Errorf("%q: got %v, %v, want %s", text, u, err, want)
		}
	}
	for _, text := range []string{"gw", "https://gw", "wss://", "wss://gw:0", "wss://u:secret%@gw", "wss://secret:1/secret@gw"} {
		if _, err := ParseURL(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestARefusedUpgradeSaysWhatToDo(t *testing.T) {
	for status, advice := range map[int]string{
		http.StatusOK: "must pass WebSocket upgrades", http.StatusUpgradeRequired: "must pass WebSocket upgrades",
		http.StatusUnauthorized: "wants a login", http.StatusNotFound: "check the host and the path",
		http.StatusServiceUnavailable: "runs with --web-listen",
		http.StatusPermanentRedirect:  "redirect to wss://127.0.0.1:1/ssh, which is not followed",
	} {
		addr := serve(t, func(w http.ResponseWriter, request *http.Request) {
			if user, password, _ := request.BasicAuth(); user+":"+password+request.RequestURI != "secret:secret/ssh?secret" {
				t.Errorf("the request is for %s, as %s", request.RequestURI, user)
			}
			w.Header().Set("Location", "https://127.0.0.1:1/ssh?secret")
			w.WriteHeader(status)
		})
		assertExplains(t, "ws://secret:secret@"+addr+"?secret", "ws://"+addr+"/ssh: ", advice)
	}
}

func TestAnUntrustedCertificateAndTheWrongSchemeSayWhatToDo(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	assertExplains(t, "wss://127.0.0.1:"+port, "the certificate is not trusted")
	assertExplains(t, "wss://localhost:"+port, "use a name that it has")
	assertExplains(t, "wss://"+serve(t, http.NotFound), "does not speak TLS")
}

func TestDialEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	addr := serve(t, func(_ http.ResponseWriter, request *http.Request) {
		cancel()
		<-request.Context().Done()
	})
	if _, err := Dial(ctx, "ws://"+addr); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func setProxies(t *testing.T, secure, plain, exempt string) {
	for name, value := range map[string]string{"HTTPS_PROXY": secure, "HTTP_PROXY": plain, "NO_PROXY": exempt} {
		t.Setenv(name, value)
		t.Setenv(strings.ToLower(name), "")
	}
}

func TestTheEnvironmentChoosesTheProxy(t *testing.T) {
	setProxies(t, "secure.test:3128", "socks5://plain.test", ".inside.test")
	for text, want := range map[string]string{
		"wss://gw.test": "secure.test:3128", "ws://gw.test": "plain.test:1080", "wss://gw.inside.test": "", "wss://127.0.0.1": "",
	} {
		u, _ := ParseURL(text)
		via, _, err := proxyFor(u)
		if err != nil || (via == nil) != (want == "") || via != nil && hostPort(via) != want {
			t.Errorf("%s: got %v, %v, want %q", text, via, err, want)
		}
	}
	u, _ := ParseURL("wss://gw.test")
	for _, value := range []string{"http://u:secret%@proxy", "http://u:1/secret@proxy", "ftp://proxy", "wss://proxy", "u:secret @proxy"} {
		setProxies(t, value, "", "")
		if _, _, err := proxyFor(u); err == nil || !strings.HasPrefix(err.Error(), "HTTPS_PROXY is not") {
			t.Errorf("%s: got %v", value, err)
		}
	}
}

func TestAProxyThatRefusesSaysWhatToDo(t *testing.T) {
	for status, advice := range map[int]string{
		http.StatusProxyAuthRequired: "put a valid user and password in HTTP_PROXY",
		http.StatusForbidden:         "must allow CONNECT to gw.test:80",
	} {
		addr := serve(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		setProxies(t, "", "http://secret:secret@"+addr, "")
		assertExplains(t, "ws://gw.test", "through http://"+addr, advice)
	}
}
