package e2e

import (
	"encoding/json"
	"os/user"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// idOf returns the ID of the oldest session of a type with a target, from the JSON of who.
func idOf(t *testing.T, who, kind, target string) string {
	t.Helper()
	var listings []struct {
		Open []struct{ UID, Type, Target string }
	}
	must(t, json.Unmarshal([]byte(who), &listings))
	for _, listing := range listings {
		for _, open := range listing.Open {
			if open.Type == kind && open.Target == target {
				return open.UID
			}
		}
	}
	t.Fatalf("no %s %s is open:\n%s", kind, target, who)
	return ""
}

// admin runs a command on the site's folder, expects an exit status, and returns all that it printed.
func (s *site) admin(status int, args ...string) string {
	s.t.Helper()
	p := testbed.Run(s.t, testbed.Postern(s.t, append(args, "--dir", s.dir.Path)...))
	if got := p.Wait(); got != status {
		s.t.Fatalf("%s exited with %d, want %d", args, got, status)
	}
	return p.Stdout.String() + p.Stderr.String()
}

func (s *site) idOf(kind, target string) string {
	s.t.Helper()
	return idOf(s.t, s.admin(0, "who", "-o", "json"), kind, target)
}

func TestDisconnectClosesOneStreamOrLoginAndRevokesNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	client, db := s.login(), s.backend.Addr
	first := client.Open(db)
	first.AssertAlive()
	second, otherLogin := client.Open(db), s.login().Open(db)
	id := s.idOf("stream", db)
	assertMatches(t, s.admin(0, "who"), `^alice +stream .* `+id+`$`)

	assertMentions(t, s.admin(0, "disconnect", id, "--dry-run"), "would disconnect the stream of alice to "+db)
	first.AssertAlive()
	assertMentions(t, s.admin(0, "disconnect", strings.ToLower(id), "--reason", `it holds a "lock"`), "disconnected the stream of alice")
	if first.Echo() == nil {
		t.Error("the stream still echoes")
	}
	second.AssertAlive()
	caller, err := user.Current()
	must(t, err)
	assertMentions(t, s.Stdout.WaitFor(`"event":"cut"`, db),
		`"author":"`+caller.Username, `"change":"disconnect"`, `"reason":"disconnected by an administrator: it holds a \"lock\""`)
	assertMentions(t, s.admin(1, "disconnect", id), "is not open")

	assertMentions(t, s.admin(0, "disconnect", s.idOf("login", ""), "-o", "json"), `"disconnected": true`, `"type": "login"`)
	client.WaitEnded()
	second.WaitClosed()
	s.Stdout.WaitFor(`"event":"cut"`, `"action":"login"`, `"reason":"disconnected by an administrator"`)
	otherLogin.AssertAlive()
	s.login().Open(db).AssertAlive()
}

func TestDisconnectClosesAListenerAndTheStreamOfARule(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	addr, client := s.grantedAddr(), s.login()
	_, err := client.Listen("tcp", addr)
	must(t, err)
	s.admin(0, "disconnect", s.idOf("listener", addr))
	if testbed.Listening(addr) {
		t.Error("the gateway still listens")
	}

	ruled := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr)
	loser := echoing(t, ruled)
	testbed.Eventually(t, "only that stream is open", func() bool { return strings.Count(s.admin(0, "who"), " stream ") == 1 })
	id := s.idOf("stream", s.backend.Addr)
	bystander := echoing(t, ruled)
	assertMentions(t, s.admin(0, "disconnect", id), "the stream of the rule in tunnel")
	assertReset(t, loser)
	bystander.AssertAlive()
	client.Open(s.backend.Addr).AssertAlive()
}

func TestAnIDFromBeforeARestartClosesNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	s.login()
	stale := s.idOf("login", "")
	s.Restart()
	client := s.login()
	if _, number, _ := strings.Cut(stale, "-"); !strings.HasSuffix(s.idOf("login", ""), "-"+number) {
		t.Fatal("the new login should have the number of the old one")
	}
	assertMentions(t, s.admin(1, "disconnect", stale), "is not among those that answer")
	assertMentions(t, s.admin(1, "disconnect", "1"), "is not an ID")
	client.Open(s.backend.Addr).AssertAlive()
}

func TestDisconnectFindsTheReplicaAndActsInItsPod(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(s.aliceKeys(), s.aliceDB())
	pod := s.installation.NewPod(t)
	s.installation.ServeExec(t, pod, "postern")
	other := s.installation.Start(t, pod)
	stream := other.Login("alice", s.aliceKey).Open(s.db.Addr) // it has the same number as bob's, at the first replica
	stream.AssertAlive()
	elsewhere := t.TempDir() // as on another machine, which has no socket of the gateways'
	run := func(account testbed.Account, args ...string) *testbed.Process {
		cmd := testbed.Postern(t, append(args, "-n", s.ns.Name, "--kubeconfig", account.Kubeconfig(t))...)
		cmd.Env = append(cmd.Env, "HOME="+elsewhere, "XDG_CACHE_HOME="+elsewhere)
		return testbed.Run(t, cmd)
	}
	operator, who := execOperator(t, s.ns), ""
	testbed.Eventually(t, "who shows the stream", func() bool {
		who = run(operator, "who", "-o", "json").Stdout.String()
		return strings.Contains(who, s.db.Addr)
	})
	id := idOf(t, who, "stream", s.db.Addr)

	assertMentions(t, run(s.installation.Account, "disconnect", id).Stderr.String(), "pods/exec")
	assertMentions(t, run(operator, "disconnect", "GONE-2").Stderr.String(), "no replica in namespace")
	stream.AssertAlive()
	assertMentions(t, run(operator, "disconnect", id, "--reason=--help; $(x)").Stdout.String(), "disconnected", pod.Name)
	if stream.Echo() == nil {
		t.Error("the stream still echoes")
	}
	other.Stdout.WaitFor(`"event":"cut"`, `"author":"system:serviceaccount:`+s.ns.Name+`:operator"`, `: --help; $(x)"`)
	s.assertBystanderUndisturbed()
}
