package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/portal/listing"
	"github.com/postern-dev/postern/test/testbed"
)

func TestTheBlockFromSSHConfigWorksAsItIsAlsoAfterARestart(t *testing.T) {
	t.Parallel()
	const user = "o'neil+ops@example.com"
	key, db, prod, sockets := testbed.NewKey(t), testbed.StartBackend(t), testbed.StartBackend(t), testbed.SocketDir(t)
	socket := filepath.Join(sockets, "db")
	testbed.Serve(t, testbed.Listen(t, socket), testbed.Echo)
	dir := testbed.NewDir(t, testbed.Authorized("keys", user, key.Line),
		testbed.Allows("db", "%s: {dial: [%s, unix://%s, 'unix://%[3]s/%%d ${HOME}'], expires: 2099-01-01T00:00Z}", user, db.Addr, socket),
		testbed.Allows("prod", "%s: {dial: [%s], approval: {by: self}}", user, prod.Addr),
		// Its only purpose is to give the page a port that no other test uses.
		testbed.ConfigMap("corp", "issuer", map[string]string{
			"url": "https://" + testbed.FreeAddr(t), "client_id": "postern", "require": "false", "redirect_port": testbed.Port(testbed.FreeAddr(t)),
		}))
	gateway := testbed.StartGateway(t, "--dir", dir.Path, "--socket-dir", sockets)
	client := gateway.Login(user, key)
	block, l := client.MustRun("ssh-config work", ""), decodeReply[listing.Listing](t, client.MustRun("ls -o json", ""))
	if len(l.Targets) != 3 || len(l.Offers) != 1 || l.Targets[0].Until.Year() != 2099 || !strings.Contains(block, "# Left out") {
		t.Fatalf("got %+v and:\n%s", l, block)
	}
	own := fmt.Sprintf("Host *\nIdentityFile %q\nIdentityAgent none\nBatchMode yes\nStrictHostKeyChecking yes\nUserKnownHostsFile %q\n",
		key.Path, testbed.TempFile(t, "known_hosts", client.MustRun("ssh-config --known-hosts", "")))
	ssh := testbed.Start(t, testbed.Command(testbed.Program(t, "ssh"), "-F", testbed.TempFile(t, "config", block+own), "-T", "work"))
	ssh.Stdout.WaitFor("you are logged in as " + user)
	client.MustRun("request "+prod.Addr+" --reason test", "")
	for _, port := range []uint16{l.Targets[0].LocalPort, l.Targets[1].LocalPort, l.Offers[0].LocalPort} {
		if ssh.Stderr.Contains(fmt.Sprint(port)) { // the ports are derived from a random key, so another test may have one
			t.Logf("the port %d is taken", port)
			continue
		}
		testbed.Dial(t, fmt.Sprint("127.0.0.1:", port)).AssertAlive()
	}

	ssh.Kill()
	dir.Apply(testbed.Allows("more", "%s: {dial: [a:1, z:1]}", user))
	gateway.Restart()
	later := gateway.Login(user, key).MustRun("ssh-config", "")
	for line := range strings.Lines(block) {
		if strings.Contains(line, "LocalForward") && !strings.Contains(later, line) {
			t.Errorf("%q is no longer in:\n%s", line, later)
		}
	}
}

func TestLsShowsGrantsAndOffersAndFollowsThem(t *testing.T) {
	t.Parallel()
	s := newApprovalSite(t, byDBA)
	ann := s.at(s.leader, "ann")
	assertResult(t, ann.Run("ls", ""), 0, s.web.Addr, "no end", "ON REQUEST", s.db.Addr, "4h", "approval from group:dba")

	local := testbed.FreeAddr(t)
	watching := testbed.Start(t, s.leader.SSH("ann", s.keys["ann"], "-L", local+":"+s.db.Addr, "ls", "--watch", "-o", "json"))
	watching.Stdout.WaitFor(`"offers":[{"target":"` + s.db.Addr)
	id := s.ask(ann, "--reason test")
	s.at(s.leader, "bob").MustRun("approve "+id, "")
	watching.Stdout.WaitFor(`"approval":"`+id, `"offers":[]`)
	testbed.Dial(t, local).AssertAlive()
	ann.MustRun("withdraw "+id, "")
	watching.Stderr.WaitFor("postern: " + s.db.Addr + ": closed: ")
	testbed.Eventually(t, "the offer is listed again", func() bool { return len(watching.Stdout.Lines(`"offers":[{`)) == 2 })

	s.apply(testbed.Allows("lock", "ann: {locked: true}"))
	if watching.Wait() == 0 || !watching.Stderr.Contains("ann is locked") || len(watching.Stdout.Lines(`"user"`)) != 3 {
		t.Errorf("after a lock, it has printed %s and %s", watching.Stdout, watching.Stderr)
	}
}

func TestAListedKeyHasThePortalUnlessItIsNarrowed(t *testing.T) {
	t.Parallel()
	s := newApprovalSite(t, byDBA)
	if page := s.at(s.leader, "ann").Browse(testbed.PortalURL); page.Status != http.StatusOK || !strings.Contains(page.Text, s.web.Addr) ||
		strings.Contains(page.Text, "Sign out") {
		t.Errorf("got %+v", page)
	}
	s.keys["narrow"] = testbed.NewKey(t)
	s.apply(testbed.Authorized("narrow", "narrow", `permitopen="*:*" `+s.keys["narrow"].Line))
	s.at(s.leader, "narrow").AssertRefused(testbed.PortalTarget)
}
