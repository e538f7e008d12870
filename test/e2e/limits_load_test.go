package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/test/testbed"
)

func TestStreamsThatSendNoRequestCountAgainstTheLimit(t *testing.T) {
	t.Parallel()
	const limit, opened = 10, 1000
	s := startSite(t, "--max-streams-per-user", fmt.Sprint(limit))
	link, before := testbed.FastLink(t, testbed.Dial(t, s.SSHAddr), "alice", s.key), s.Metric("go_goroutines")
	var last *fastlink.Stream
	for range opened {
		var err error
		last, err = link.Open()
		must(t, err)
	}
	answer, _ := io.ReadAll(last)
	assertMentions(t, string(answer), "--max-streams-per-user")
	s.assertLimited("streams", opened-limit)
	if grown := s.Metric("go_goroutines") - before; grown > 100 {
		t.Errorf("the gateway has %v more goroutines", grown)
	}
	s.loginBystander().Open(s.backend.Addr).AssertAlive()
}

func limitDescriptors(t *testing.T, process *testbed.Process, limit int) {
	t.Helper()
	testbed.MustRun(t, testbed.Command(testbed.Program(t, "prlimit"), fmt.Sprint("--pid=", process.PID()), fmt.Sprint("--nofile=", limit)))
}

func TestRulesThatLeadBackToThemselvesAreStoppedAndSaySo(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string]func(s *site, entry string) string{
		"one rule": func(_ *site, entry string) string { return rule(":"+testbed.Port(entry), entry) },
		"by name":  func(_ *site, entry string) string { return rule(entry, "localhost:"+testbed.Port(entry)) },
		"three rules and a socket": func(s *site, entry string) string {
			second := testbed.FreeAddr(s.t)
			return rule(entry, second) + rule(second, s.socket("loop")) + rule(s.socket("loop"), entry)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, entry := startSite(t), testbed.FreeAddr(t)
			limitDescriptors(t, s.Process, 1000)
			s.apply(testbed.Rules("tunnel", "%s", rules(s, entry)))
			testbed.Eventually(t, "the rule listens", func() bool { return testbed.Listening(entry) })
			s.WaitLog("tunnel", "leads back to the rule itself")
			testbed.Eventually(t, "the loop's streams have ended", func() bool { return s.Metric(`postern_open{type="stream"}`) == 0 })
			s.assertLimited("descriptors", 0)
		})
	}
}

func TestALoopThroughAnotherProgramEndsAtTheRulesLimit(t *testing.T) {
	t.Parallel()
	s, entry := startSite(t, "--max-streams-per-rule", "20"), testbed.FreeAddr(t)
	relay := testbed.StartRelay(t, entry)
	testbed.Dial(t, s.forwardByRule(entry, relay.Addr))
	s.Stdout.WaitFor(`"event":"failure"`, "the rule is at the limit of open streams, which is 20 (--max-streams-per-rule)")
	if got := relay.Accepted(); got > 20 {
		t.Errorf("the loop went round %d times", got)
	}
}

func TestARuleThatUsesUpItsDescriptorsLeavesSomeForOthers(t *testing.T) {
	t.Parallel()
	const descriptors = 200
	s := startSite(t)
	limitDescriptors(t, s.Process, descriptors)
	addr := s.forwardByRule(testbed.FreeAddr(t), s.backend.Addr)
	first := echoing(t, addr)
	for range descriptors {
		if conn, err := testbed.TryDial(addr); err == nil { // a refusal can be quicker than the dial's return
			testbed.NewStream(t, conn)
		}
	}
	s.Stdout.WaitFor(`"event":"failure"`, "the rule has used its share of the gateway's 200 file descriptors")
	s.login().Open(s.backend.Addr).AssertAlive()
	first.AssertAlive()
	if !s.Ready() {
		t.Error("the gateway is not ready")
	}
}

func TestWithDeadDNSAUsersLookupsLeaveDescriptorsForOthers(t *testing.T) {
	t.Parallel()
	const names, lookups = 500, 32
	island, key := testbed.NewIsland(t), testbed.NewKey(t)
	dns, backend := island.StartDeadDNS(t), testbed.Serve(t, island.Listen(t, "127.0.0.1:0"), testbed.Echo)
	dir := testbed.NewDir(t, testbed.Authorized("alice", "alice", key.Line), testbed.Authorized("bob", "bob", key.Line),
		testbed.Allows("grants", "alice: {dial: [\"*.test:80\"]}\nbob: {dial: [%q]}", backend.Addr))
	gateway := island.Start(t, dns.Use(t, testbed.GatewayCommand(t, "--dir", dir.Path, "--ssh-listen", "127.0.0.1:2222")))
	gateway.Stderr.WaitFor("listening for SSH")
	limitDescriptors(t, gateway, names)
	login := func(user string) *testbed.Client {
		conn, err := island.Dial(t.Context(), "tcp", ":2222")
		must(t, err)
		client, err := testbed.ConnectOver(t, conn, testbed.ClientConfig(user, key))
		must(t, err)
		return client
	}
	alice, bob := login("alice"), login("bob")
	failures := make(chan error, names)
	for i := range names {
		go func() {
			_, err := alice.Dial("tcp", fmt.Sprintf("host%d.test:80", i))
			failures <- err
		}()
	}
	testbed.Eventually(t, "the lookups have begun", func() bool { return dns.Queries() >= lookups })

	stream, err := bob.Dial("tcp", backend.Addr)
	must(t, err)
	testbed.NewStream(t, stream).AssertAlive()
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", gateway.PID()))
	must(t, err)
	if len(open) > 4*lookups+30 {
		t.Errorf("the gateway has %d descriptors", len(open))
	}
	alice.Close()
	for range names {
		if err := <-failures; err == nil || strings.Contains(err.Error(), "too many open files") {
			t.Fatalf("a dial got %v", err)
		}
	}
}
