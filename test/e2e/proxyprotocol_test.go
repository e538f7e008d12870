package e2e

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// The machines of these tests. Only the balancer is trusted, and alice may log in only from the office.
const balancerIP, officeIP, strangerIP = "127.0.0.2", "127.0.0.3", "127.0.0.4"

func startBalancedSite(t *testing.T, flags ...string) *site {
	t.Helper()
	needLoopbackRange(t)
	s := startSite(t, append(flags, "--proxy-protocol-from", balancerIP+"/32")...)
	s.apply(testbed.Authorized("alice-key", "alice", fmt.Sprintf("from=%q %s", officeIP, s.key.Line)))
	return s
}

// startHAProxy balances to the gateway with the given option, and returns where to connect.
func (s *site) startHAProxy(option string) string {
	s.t.Helper()
	addr := testbed.FreeAddr(s.t)
	config := testbed.TempFile(s.t, "haproxy.cfg", fmt.Sprintf(`global
  maxconn 16
listen ssh
  mode tcp
  timeout connect 1m
  timeout client 1m
  timeout server 1m
  bind %s
  server postern %s source %s %s
`, addr, s.SSHAddr, balancerIP, option))
	testbed.Start(s.t, testbed.Command(testbed.Program(s.t, "haproxy"), "-db", "-f", config))
	testbed.Dial(s.t, addr).Close()
	return addr
}

func dialFrom(t *testing.T, ip, addr string) *testbed.Stream {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}
	conn, err := dialer.DialContext(t.Context(), "tcp", addr)
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return testbed.NewStream(t, conn)
}

// logsInOver reports whether alice gets in over conn.
func (s *site) logsInOver(conn net.Conn) bool {
	_, _, _, err := ssh.NewClientConn(conn, s.SSHAddr, testbed.ClientConfig("alice", s.key))
	return err == nil
}

func TestFromAndTheAuditLogSeeTheClientBehindHAProxy(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"send-proxy", "send-proxy-v2"} {
		t.Run(option, func(t *testing.T) {
			t.Parallel()
			s := startBalancedSite(t)
			balancer := s.startHAProxy(option)

			office := dialFrom(t, officeIP, balancer)
			if !s.logsInOver(office) {
				t.Fatal("alice cannot log in from the office")
			}
			s.Stdout.WaitFor(`"event":"login"`, fmt.Sprintf(`"source":%q`, office.LocalAddr()))

			stranger := dialFrom(t, strangerIP, balancer)
			if s.logsInOver(stranger) {
				t.Fatal("alice can log in from elsewhere")
			}
			s.Stdout.WaitFor(`"event":"denial"`, fmt.Sprintf(`"source":%q`, stranger.LocalAddr()))
		})
	}
}

func TestClientThatWaitsForTheBannerGetsItWithOrWithoutTheBalancer(t *testing.T) {
	t.Parallel()
	s := startBalancedSite(t)
	for _, addr := range []string{s.SSHAddr, s.startHAProxy("send-proxy")} {
		banner, err := bufio.NewReader(dialFrom(t, officeIP, addr)).ReadString('\n')
		if !strings.HasPrefix(banner, "SSH-2.0-") {
			t.Errorf("%s greets with %q, %v", addr, banner, err)
		}
	}
}

func TestPROXYHeaderCountsOnlyFromTheBalancerWhichMustSendIt(t *testing.T) {
	t.Parallel()
	s := startBalancedSite(t)
	claimingTheOffice := func(ip string) net.Conn {
		conn := dialFrom(t, ip, s.SSHAddr)
		fmt.Fprintf(conn, "PROXY TCP4 %s 127.0.0.1 40000 22\r\n", officeIP)
		return conn
	}
	if !s.logsInOver(claimingTheOffice(balancerIP)) {
		t.Error("the balancer's header was not believed")
	}
	if s.logsInOver(claimingTheOffice(strangerIP)) {
		t.Error("a stranger's header was believed")
	}

	s.apply(testbed.Authorized("alice-key", "alice", s.key.Line))
	if !s.logsInOver(dialFrom(t, strangerIP, s.SSHAddr)) {
		t.Error("a client that goes round the balancer cannot log in")
	}
	if s.logsInOver(dialFrom(t, balancerIP, s.SSHAddr)) {
		t.Error("a connection from the balancer got in without a header")
	}
}

func TestIdleConnectionsBehindTheBalancerEvictOnlyThoseOfTheSameClient(t *testing.T) {
	t.Parallel()
	const room, crowd = 4, 10
	s := startBalancedSite(t, "--max-unauthenticated", fmt.Sprint(room))
	arrive := func(ip string) net.Conn {
		conn := dialFrom(t, balancerIP, s.SSHAddr)
		fmt.Fprintf(conn, "PROXY TCP4 %s 127.0.0.1 40000 22\r\n", ip)
		greeted := bufferedConn{conn, bufio.NewReader(conn)}
		_, err := greeted.reader.Peek(1)
		must(t, err)
		return greeted
	}
	office := arrive(officeIP)
	for range crowd {
		arrive(strangerIP)
	}
	s.assertLimited("unauthenticated", 1+crowd-room)
	if !s.logsInOver(office) {
		t.Error("the crowd pushed the office out")
	}
}

type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }
