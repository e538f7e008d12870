package bench

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkLink compares a link between two gateways with ssh -L to sshd, on loopback.
func BenchmarkLink(b *testing.B) {
	contest{contenders: []contender{direct, openSSH, fastLink, plainLink}}.
		run(b, upload, upload8, connections, roundTrips, besideBulk)
}

// BenchmarkWebSocket compares a link inside a WebSocket, without TLS, with the same link over TCP.
func BenchmarkWebSocket(b *testing.B) {
	overWebSocket := contender{name: "websocket", start: func(s site) route {
		s.webSocket = true
		return s.startLink()
	}}
	contest{contenders: []contender{{name: "tcp", peer: true, start: site.startLink}, overWebSocket}}.run(b, upload, download, roundTrips)
}

// BenchmarkStockClient compares ssh -L, with its default ciphers, into a gateway and into sshd.
func BenchmarkStockClient(b *testing.B) {
	contest{contenders: []contender{intoSSHD, intoGateway}}.run(b, upload, download, connections, roundTrips)
}

// BenchmarkLocalRule compares a rule that has no hops with HAProxy in TCP mode.
func BenchmarkLocalRule(b *testing.B) {
	contest{contenders: []contender{haproxy, localRule}}.run(b, upload, connections, roundTrips)
}

// contender is one way from a client to the backend.
type contender struct {
	name  string
	peer  bool // all the contenders after it are reported as ratios to it
	start func(site) route
}

// route is a started contender. It may take a moment more to serve.
type route struct {
	addr      string
	processes []*testbed.Process // the side that dials comes first
}

var (
	direct      = contender{name: "direct", start: func(s site) route { return route{addr: s.distant(s.backend.addr)} }}
	openSSH     = contender{name: "ssh", peer: true, start: func(s site) route { return s.startOpenSSH("-c", "aes128-gcm@openssh.com") }}
	fastLink    = contender{name: "postern", start: site.startLink}
	plainLink   = contender{name: "plain", start: site.startPlainLink}
	intoSSHD    = contender{name: "sshd", peer: true, start: func(s site) route { return s.startOpenSSH() }}
	intoGateway = contender{name: "postern", start: site.startStockClient}
	haproxy     = contender{name: "haproxy", peer: true, start: site.startHAProxy}
	localRule   = contender{name: "postern", start: site.startLocalRule}
)

// site is what the contenders of one benchmark share.
type site struct {
	b         *testing.B
	backend   *backend
	distance  *testbed.Distance // nil on loopback
	rtt       time.Duration
	export    bool   // clients connect to the side that was dialled, as with ssh -R
	webSocket bool   // a link goes to the web port
	binary    string // if empty, the checkout's postern
}

func (s site) startGateway(args ...string) *testbed.Gateway {
	gateway := testbed.LaunchGatewayAt(s.b, cmp.Or(s.binary, testbed.Binary(s.b)), args...)
	gateway.WaitReady()
	return gateway
}

// distant returns an address that leads to addr over the site's round trip.
func (s site) distant(addr string) string {
	if s.distance == nil {
		return addr
	}
	return s.distance.Distant(addr)
}

func (s site) startOpenSSH(options ...string) route {
	key, addr := testbed.NewKey(s.b), testbed.FreeAddr(s.b)
	sshd := testbed.StartSSHD(s.b, key, testbed.NewKey(s.b))
	return route{addr, []*testbed.Process{s.startSSH(addr, sshd.Addr, sshd.User, key, options...), sshd.Process}}
}

func (s site) startStockClient() route {
	key, addr := testbed.NewKey(s.b), testbed.FreeAddr(s.b)
	east := s.startEast(addr, key, testbed.NewKey(s.b))
	return route{addr, []*testbed.Process{s.startSSH(addr, east.SSHAddr, "west", key), east.Process}}
}

// startSSH forwards addr to the backend through server.
func (s site) startSSH(addr, server, user string, key testbed.Key, options ...string) *testbed.Process {
	forward := "-L"
	if s.export {
		forward = "-R"
	}
	options = append(options, "-F", testbed.SSHConfig(s.b, key), "-N", forward, addr+":"+s.backend.addr, "ssh://"+user+"@"+s.distant(server))
	return testbed.Start(s.b, testbed.Command(testbed.Program(s.b, "ssh"), options...))
}

// startEast starts a gateway at which west may dial the backend and listen on addr.
func (s site) startEast(addr string, west, hostKey testbed.Key) *testbed.Gateway {
	dir := testbed.NewDir(s.b,
		testbed.Authorized("west-key", "west", west.Line),
		testbed.Allows("west-grant", "west: {dial: [%q], listen: [%q]}", s.backend.addr, addr))
	return s.startGateway("--dir", dir.Path, "--identity", hostKey.Path, "--web-listen", "127.0.0.1:0")
}

func (s site) startLink() route {
	key, hostKey, addr := testbed.NewKey(s.b), testbed.NewKey(s.b), testbed.FreeAddr(s.b)
	east := s.startEast(addr, key, hostKey)
	rule := `[{bind: [%[1]q], proxy: [%[2]q, %[3]s]}]`
	if s.export {
		rule = `[{bind: [%[1]q, %[3]s], proxy: [%[2]q]}]`
	}
	hops := fmt.Sprintf(`"ssh://west@%s?host_key=%s"`, s.distant(east.SSHAddr), hostKey.Fingerprint)
	if s.webSocket {
		hops += fmt.Sprintf(`, "ws://%s"`, s.distant(east.WebAddr()))
	}
	dir := testbed.NewDir(s.b, testbed.Rules("rule", rule, addr, s.backend.addr, hops))
	west := s.startGateway("--dir", dir.Path, "--identity", key.Path)
	return route{addr, []*testbed.Process{west.Process, east.Process}}
}

func (s site) startPlainLink() route {
	const variable = "POSTERN_FAST_LINKS"
	s.b.Setenv(variable, "false")
	defer os.Unsetenv(variable) // it is for these two gateways alone
	return s.startLink()
}

func (s site) startLocalRule() route {
	addr := testbed.FreeAddr(s.b)
	dir := testbed.NewDir(s.b, testbed.Rules("rule", `[{bind: [%q], proxy: [%q]}]`, addr, s.backend.addr))
	return route{addr, []*testbed.Process{s.startGateway("--dir", dir.Path).Process}}
}

// startHAProxy lets HAProxy splice, which it does not by default.
func (s site) startHAProxy() route {
	addr := testbed.FreeAddr(s.b)
	config := testbed.TempFile(s.b, "haproxy.cfg", fmt.Sprintf(`global
  maxconn 256
listen rule
  mode tcp
  option splice-auto
  timeout connect 30s
  timeout client 30s
  timeout server 30s
  bind %s
  server backend %s
`, addr, s.backend.addr))
	return route{addr, []*testbed.Process{testbed.Start(s.b, testbed.Command(testbed.Program(s.b, "haproxy"), "-db", "-f", config))}}
}
