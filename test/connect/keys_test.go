package connect

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// assertLogsIn runs a command that must connect as a user.
func (s *site) assertLogsIn(user string, environment []string, args ...string) {
	s.t.Helper()
	cmd := testbed.ConnectCommand(s.t, append(args, s.forward, "--", "true")...)
	cmd.Env = append(cmd.Env, environment...)
	client := testbed.Run(s.t, cmd)
	if status := client.Wait(); status != 0 || !client.Stderr.Contains("connected to", " as "+user) {
		s.t.Errorf("%q exited with %d:\n%s", args, status, client.Stderr)
	}
}

func lock(t *testing.T, path, passphrase string) {
	t.Helper()
	testbed.MustRun(t, testbed.Command(testbed.Program(t, "ssh-keygen"), "-q", "-p", "-a", "1", "-N", passphrase, "-f", path))
}

func TestItOffersTheDefaultKeysAndTheirCertificates(t *testing.T) {
	s := newSite(t)
	ca, rsa := testbed.NewKey(t), testbed.Keygen(t, "-t", "rsa", "-b", "2048")
	local, err := user.Current()
	must(t, err)
	s.dir.Apply(testbed.Authorized("ca", "bob", "cert-authority "+ca.Line), testbed.Authorized("local", local.Username, rsa.Line))
	s.start().trust(s.SSHAddr)
	certified := ca.Certify(t, "-n", "bob")
	s.writeSSHFile("id_rsa", "\ufeff"+strings.ReplaceAll(testbed.ReadFile(t, rsa.Path), "\n", "\r\n"))
	lock(t, s.writeSSHFile("id_ecdsa", testbed.ReadFile(t, testbed.NewKey(t).Path)), "never asked for")
	s.writeSSHFile("id_ed25519", testbed.ReadFile(t, certified.Path))
	s.writeSSHFile("id_ed25519-cert.pub", testbed.ReadFile(t, certified.Path+"-cert.pub"))

	s.assertLogsIn("bob", nil, "bob@"+s.SSHAddr)
	s.assertLogsIn(local.Username, nil, s.SSHAddr) // nobody signs in here, so me is refused
	assertFails(t, testbed.ConnectCommand(t, "alice@"+s.SSHAddr),
		"accepts none of your keys for alice", rsa.Line, certified.Line, "leave out alice@")
}

func TestItUsesTheAgent(t *testing.T) {
	s := newSite(t).start()
	s.trust(s.SSHAddr)
	socket := filepath.Join(testbed.SocketDir(t), "agent")
	testbed.Start(t, testbed.Command(testbed.Program(t, "ssh-agent"), "-D", "-a", socket))
	testbed.Dial(t, socket).Close()
	withAgent, other := []string{"SSH_AUTH_SOCK=" + socket}, testbed.NewKey(t)
	add := testbed.Command(testbed.Program(t, "ssh-add"), other.Path, s.key.Path)
	add.Env = withAgent
	testbed.MustRun(t, add)
	lock(t, s.key.Path, "only the agent can use it")

	alice := "alice@" + s.SSHAddr
	s.assertLogsIn("alice", withAgent, alice)
	s.assertLogsIn("alice", withAgent, alice, "-i", s.key.Path)
	s.assertLogsIn("alice", withAgent, alice, "-i", testbed.TempFile(t, "key.pub", s.key.Line))
	onlyOther := testbed.ConnectCommand(t, alice, "-i", other.Path)
	onlyOther.Env = append(onlyOther.Env, withAgent...)
	assertFails(t, onlyOther, "accepts none of your keys")
	assertFails(t, s.asAlice(s.SSHAddr), s.key.Path+" was not tried: it needs its passphrase", "ssh-add")
}

func TestAKeyThatTheAgentWillNotSignWithIsPassedOver(t *testing.T) {
	s, unconfirmed := newSite(t), testbed.NewKey(t)
	s.dir.Apply(testbed.Authorized("second-key", "alice", unconfirmed.Line))
	s.start()
	s.trust(s.SSHAddr)
	socket := filepath.Join(testbed.SocketDir(t), "agent")
	agent := testbed.Command(testbed.Program(t, "ssh-agent"), "-D", "-a", socket)
	agent.Env = []string{"SSH_ASKPASS=" + testbed.Program(t, "false"), "SSH_ASKPASS_REQUIRE=force"}
	testbed.Start(t, agent)
	testbed.Dial(t, socket).Close()
	withAgent := []string{"SSH_AUTH_SOCK=" + socket}
	for _, args := range [][]string{{"-c", unconfirmed.Path}, {s.key.Path}} {
		add := testbed.Command(testbed.Program(t, "ssh-add"), args...)
		add.Env = withAgent
		testbed.MustRun(t, add)
	}
	s.assertLogsIn("alice", withAgent, "alice@"+s.SSHAddr)
	s.Stdout.WaitFor(`"event":"login"`, s.key.Fingerprint)
}

func TestItReadsKnownHostsAsSSHDoes(t *testing.T) {
	s := newSite(t)
	ecdsa := testbed.Keygen(t, "-t", "ecdsa")
	s.start("--identity", ecdsa.Path)
	line, name := testbed.KnownHostsLine(s.SSHAddr, s.hostKey), "[127.0.0.1]:"+testbed.Port(s.SSHAddr)
	another := testbed.KnownHostsLine(s.SSHAddr, testbed.NewKey(t))
	hashed := testbed.TempFile(t, "known_hosts", line)
	testbed.MustRun(t, testbed.Command(testbed.Program(t, "ssh-keygen"), "-H", "-f", hashed))
	for _, c := range []struct{ file, refusal string }{
		{file: testbed.ReadFile(t, hashed)},
		{file: testbed.KnownHostsLine(s.SSHAddr, ecdsa)}, // the gateway's second type of key
		{file: another + line},
		{file: "# a comment\r\n\r\nnot a key\r\n  other," + strings.TrimSpace(line) + " the gateway\r\n"},
		{file: "@cert-authority " + another + line},
		{"", name + " is not in"},
		{"127.0.0.1 " + s.hostKey.Line, name + " is not in"},
		{"@cert-authority " + line, name + " is not in"},
		{"\ufeff" + line, "byte order mark"},
		{line + "@revoked * " + s.hostKey.Line, "is revoked at"},
		{another, "has changed"},
	} {
		file := testbed.TempFile(t, "known_hosts", c.file)
		args := []string{"alice@" + s.SSHAddr, "-i", s.key.Path, "--known-hosts", file}
		if c.refusal == "" {
			s.assertLogsIn("alice", nil, args...)
		} else {
			assertFails(t, testbed.ConnectCommand(t, args...), c.refusal, s.hostKey.Fingerprint)
		}
		if testbed.ReadFile(t, file) != c.file {
			t.Errorf("it changed %q", c.file)
		}
	}
}

func TestTheAdviceForAChangedOrUnknownHostKeyWorks(t *testing.T) {
	s := newSite(t).start()
	old := testbed.NewKey(t)
	file := s.writeSSHFile("known_hosts", "\n"+testbed.KnownHostsLine(s.SSHAddr, old))
	args := []string{"alice@" + s.SSHAddr, "-i", s.key.Path}
	lastLine := func(text string) string { return text[strings.LastIndex(strings.TrimSpace(text), "\n")+1:] }

	said := assertFails(t, testbed.ConnectCommand(t, args...), "has changed", file+":2 has "+old.Fingerprint, "Ask its admin")
	testbed.MustRun(t, testbed.Command("sh", "-c", lastLine(said)))
	said = assertFails(t, testbed.ConnectCommand(t, args...), "no terminal", "add this line")
	s.writeSSHFile("known_hosts", lastLine(said))
	s.assertLogsIn("alice", nil, args...)
}

func TestANewHostKeyIsNotTrustedAtAReconnect(t *testing.T) {
	s := newSite(t).start()
	client := connected(t, s.asAlice(s.SSHAddr, s.forward))
	must(t, os.Remove(s.trust(s.SSHAddr)))
	s.Kill()
	s.hostKey = testbed.NewKey(t)
	s.replica("--ssh-listen", s.SSHAddr)
	if status := client.Wait(); status != 1 || !client.Stderr.Contains("has changed", s.hostKey.Fingerprint) {
		t.Errorf("exited with %d", status)
	}
}
