package connect

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"runtime"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestItConnectsAndReconnectsOverAWebSocket(t *testing.T) {
	s, web := newSite(t), testbed.FreeAddr(t)
	s.start("--web-listen", web).trust(web)
	connected(t, testbed.ConnectCommand(t, "ws://alice@"+web, "-i", s.key.Path, s.forward))
	old := echoing(t, s.local)
	s.Restart()
	assertReset(t, old)
	echoing(t, s.local)
	assertFails(t, testbed.ConnectCommand(t, "ws://alice@"+web+"/elsewhere"), "ws://"+web+"/elsewhere", "404")
}

func TestItAndStockSSHGoThroughAnHTTPSLoadBalancer(t *testing.T) {
	if runtime.GOOS != "linux" {
		testbed.Skip(t, "only Linux reads SSL_CERT_FILE")
	}
	s, web := newSite(t), testbed.FreeAddr(t)
	s.start("--web-listen", web)
	balancer := httptest.NewTLSServer(httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: web}))
	t.Cleanup(balancer.Close)
	addr := balancer.Listener.Addr().String()
	s.trust(addr)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: balancer.Certificate().Raw})
	roots := "SSL_CERT_FILE=" + testbed.TempFile(t, "ca", string(ca))

	args := []string{"alice@wss://" + addr + "/ssh", "-i", s.key.Path, s.forward}
	assertFails(t, testbed.ConnectCommand(t, args...), "certificate")
	cmd := testbed.ConnectCommand(t, args...)
	cmd.Env = append(cmd.Env, roots)
	connected(t, cmd)
	echoing(t, s.local)

	local := testbed.FreeAddr(t)
	proxyCommand := fmt.Sprintf("ProxyCommand=env %s %s connect wss://%%h:%%p --stdio", roots, testbed.Binary(t))
	testbed.Start(t, s.Via(addr).SSH("alice", s.key, "-o", proxyCommand, "-N", "-L", local+":"+s.db.Addr))
	testbed.Dial(t, local).AssertAlive()
	assertMentions(t, testbed.MustRun(t, s.Via(addr).SSH("alice", s.key, "-o", proxyCommand, "whoami")), "alice")
}
