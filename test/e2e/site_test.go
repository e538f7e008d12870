package e2e

import (
	"net"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// site is a gateway that runs on a folder. It starts with two ConfigMaps: alice-key lets alice log
// in with key, and alice-db lets her dial backend.
type site struct {
	*testbed.Gateway

	t       *testing.T
	dir     *testbed.Dir
	sockets string // the gateway's --socket-dir
	key     testbed.Key
	backend *testbed.Backend
}

func startSite(t *testing.T, args ...string) *site {
	t.Helper()
	s := &site{t: t, sockets: testbed.SocketDir(t), key: testbed.NewKey(t), backend: testbed.StartBackend(t)}
	s.dir = testbed.NewDir(t,
		testbed.Authorized("alice-key", "alice", s.key.Line),
		testbed.Allows("alice-db", "alice: {dial: [%q]}", s.backend.Addr))
	s.Gateway = testbed.StartGateway(t, append([]string{"--dir", s.dir.Path, "--socket-dir", s.sockets}, args...)...)
	return s
}

// apply writes ConfigMaps and waits until the gateway has read them.
func (s *site) apply(configMaps ...*corev1.ConfigMap) {
	s.t.Helper()
	s.dir.Apply(configMaps...)
	s.settle()
}

// settle waits until the gateway has read every edit so far, by making one more whose effect it can observe. It lets a test check
// that an edit did not do something.
func (s *site) settle() {
	s.t.Helper()
	key := testbed.NewKey(s.t)
	s.dir.Apply(testbed.Authorized("marker", "marker", key.Line))
	s.Login("marker", key).Close()
}

// allow gives alice a further entry, in the ConfigMap alice-more.
func (s *site) allow(format string, args ...any) {
	s.t.Helper()
	s.apply(testbed.Allows("alice-more", "alice: {"+format+"}", args...))
}

// login logs in as alice with the Go client.
func (s *site) login() *testbed.Client {
	s.t.Helper()
	return s.Login("alice", s.key)
}

// ssh starts stock ssh as alice.
func (s *site) ssh(args ...string) *testbed.Process {
	s.t.Helper()
	return testbed.Start(s.t, s.SSH("alice", s.key, args...))
}

// socket returns a path under --socket-dir.
func (s *site) socket(name string) string { return s.sockets + "/" + name }

// grantedAddr returns a free address on which alice may listen.
func (s *site) grantedAddr() string {
	s.t.Helper()
	addr := testbed.FreeAddr(s.t)
	s.allow("listen: [%q]", addr)
	return addr
}

// echoing returns a connection to addr that has carried data both ways.
func echoing(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	stream := testbed.Dial(t, addr)
	stream.AssertAlive()
	return stream
}

// spelt returns an address as ConfigMaps spell it.
func spelt(addr string) string {
	if strings.HasPrefix(addr, "/") {
		return "unix://" + addr
	}
	return addr
}

// waitReleased waits until nothing listens at addr.
func waitReleased(t *testing.T, addr string) {
	t.Helper()
	testbed.Eventually(t, "nothing listens at "+addr, func() bool { return !testbed.Listening(addr) })
}

// assertCannotListen fails the test if the gateway lets the client listen at addr right now.
func assertCannotListen(t *testing.T, client *testbed.Client, addr string) {
	t.Helper()
	var listener net.Listener
	var err error
	if strings.HasPrefix(addr, "/") {
		listener, err = client.ListenUnix(addr)
	} else {
		listener, err = client.Listen("tcp", addr)
	}
	if err == nil {
		t.Fatalf("%s may listen on %s", client.User(), listener.Addr())
	}
	if !strings.Contains(err.Error(), "denied by peer") {
		t.Fatalf("listening on %s: got %v, want a refusal", addr, err)
	}
}

func assertMentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
