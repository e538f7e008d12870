package e2e

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// admin runs a command on the site's cluster, expects an exit status, and returns all that it printed.
func (s *approvalSite) admin(status int, args ...string) string {
	s.t.Helper()
	p := testbed.Run(s.t, testbed.Postern(s.t, append(args, "--kubeconfig", s.ns.Cluster.Admin.Kubeconfig(s.t), "-n", s.ns.Name)...))
	if got := p.Wait(); got != status {
		s.t.Fatalf("%s exited with %d, want %d", args, got, status)
	}
	return p.Stdout.String() + p.Stderr.String()
}

func TestTheAdminSeesAnApprovalAndRevokesItAtEveryReplica(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	db, ann, bob := s.db.Addr, s.at(s.other, "ann"), s.at(s.leader, "bob")
	assertMentions(t, s.admin(0, "requests"), "there is no request")
	id := s.ask(ann, "--for 2h --reason an outage")
	assertMatches(t, s.admin(0, "requests"), `^`+id+` +ann +`+db+` +2h +pending +- .* "an outage" +it needs approval from group:dba$`)
	assertMentions(t, s.admin(1, "can-i", "ann", db), "the request "+id+" is waiting", "may ask: prod offers")
	assertMatches(t, s.admin(0, "who-can", db), `^ann +may ask +prod +group:dev `)

	bob.MustRun("approve "+id, "")
	stream, bystander := s.reachDB(ann), ann.Open(s.web.Addr)
	assertMentions(t, s.admin(0, "requests", "ann", "-o", "json"), `"state": "approved"`, `"bob"`)
	assertMentions(t, s.admin(0, "can-i", "ann", db, "-o", "json"), `"allowed": true`, `"approval": "`+id+`"`)
	assertMatches(t, s.admin(0, "who-can", db), `^ann +yes .* has the approval `+id+` from bob$`)

	assertMentions(t, s.admin(0, "revoke", "ann", "wiki:80"), "nothing to change")
	assertMentions(t, s.admin(0, "revoke", "ann", db, "--dry-run"), "# end the request "+id)
	stream.AssertAlive()
	assertMentions(t, s.admin(0, "revoke", "ann", db, "--wait"), "ended the request "+id, "can still ask", "enforced by every replica")
	if stream.Echo() == nil {
		t.Error("the stream still echoes after --wait has returned")
	}
	ann.AssertRefused(db)
	bystander.AssertAlive()

	pending := s.ask(ann, "--reason again")
	assertMentions(t, s.admin(0, "revoke", "ann", "--wait"), "ended the request "+pending)
	assertMentions(t, s.admin(0, "requests"), "there is no request")
}

func TestGrantWritesAnOfferAndLockingItsApproverEndsTheApproval(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	db := s.db.Addr
	s.admin(0, "revoke", "group:dev", db)
	grant := []string{"grant", "ann", db, "--approval-by", "bob", "--approval-max", "30m", "--wait"}
	assertMentions(t, s.admin(0, grant...), "on-request", " created")
	assertMentions(t, s.admin(0, grant...), "nothing to change")
	assertMatches(t, s.admin(0, "grants", "ann"), `^ann +dial +`+db+` .* approval from bob, for at most 30m `)
	ann := s.at(s.other, "ann")
	ann.AssertRefused(db)
	s.at(s.leader, "bob").MustRun("approve "+s.ask(ann, "--for 10m --reason an outage"), "")
	stream := s.reachDB(ann)

	assertMentions(t, s.admin(0, "revoke", "bob", "--wait"), "bob's approval of ann's request", "postern lock bob")
	stream.AssertAlive()
	s.admin(0, "lock", "bob", "--wait")
	if stream.Echo() == nil {
		t.Error("the stream still echoes after --wait has returned")
	}
	s.admin(1, "can-i", "ann", db)
}

func TestTheCommandsReadTheRequestsOfAFolder(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	s := newApprovalSite(t, "{by: [self]}", "--state-dir", state)
	id := s.ask(s.at(s.leader, "ann"), "--reason an outage")
	run := func(args ...string) string {
		return testbed.MustRun(t, testbed.Postern(t, append(args, "--dir", s.dir.Path, "--state-dir", state)...))
	}
	assertMatches(t, run("requests"), `^`+id+` +ann .* approved `)
	assertMentions(t, run("can-i", "ann", s.db.Addr), "only by the approval "+id+", which needed only a reason")
}
