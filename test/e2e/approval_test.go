package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestStockSSHAsksWaitsAndIsApproved(t *testing.T) {
	t.Parallel()
	s := newApprovalSite(t, byDBA)
	ssh := func(user string, args ...string) *testbed.Process {
		return testbed.Start(t, s.leader.SSH(user, s.keys[user], args...))
	}
	ssh("ann", "-T").Stdout.WaitFor(s.db.Addr+" for up to 4h, with approval from group:dba", "request "+s.db.Addr)

	// The refusal's own command is run, with only its placeholder replaced.
	refusal := ssh("ann", "-W", s.db.Addr).Stderr.WaitFor("it needs approval from group:dba")
	command := regexp.MustCompile(`to ask, run: ssh -p \d+ ann@\S+ (request .*)TEXT`).FindStringSubmatch(refusal)
	if command == nil {
		t.Fatalf("the refusal has no command: %s", refusal)
	}
	waiting := ssh("ann", append(strings.Fields(command[1]), "incident 42", "--for", "2h", "--wait")...)
	id := strings.TrimSpace(waiting.Stdout.WaitFor())
	ann := s.at(s.leader, "ann")
	if got := ann.AssertRefused(s.db.Addr); !strings.Contains(got, "the request "+id+" is waiting") {
		t.Errorf("while it waits: %s", got)
	}

	ssh("bob", "requests").Stdout.WaitFor(id, "waits for you", "ann", s.db.Addr, "2h", "incident 42")
	if status := ssh("bob", "approve", strings.ToUpper(id)).Wait(); status != 0 {
		t.Fatalf("approve exited with %d", status)
	}
	stream := s.reachDB(ann)
	if status := waiting.Wait(); status != 0 || waiting.Stdout.String() != id+"\n" {
		t.Errorf("request --wait exited with %d, and printed %q", status, waiting.Stdout)
	}
	s.at(s.leader, "bob").AssertRefused(s.db.Addr)
	s.leader.Stdout.WaitFor(append(requestEvent("request", id), `"user":"ann"`, `"reason":"incident 42"`, `"seconds":7200`)...)
	s.leader.Stdout.WaitFor(append(requestEvent("request-approved", id), `"author":"bob"`)...)
	s.leader.Stdout.WaitFor(requestEvent("open", id)...)

	bystander := ann.Open(s.web.Addr)
	ann.MustRun("withdraw "+id, "")
	stream.WaitClosed()
	bystander.AssertAlive()
	s.leader.Stdout.WaitFor(requestEvent("cut", id)...)
	assertResult(t, s.at(s.leader, "bob").Run("approve "+id, ""), 1, "was withdrawn by ann")
}

func TestWaitingTellsHowARequestWasAnswered(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	for _, c := range []struct {
		status  int
		outcome string
		answer  func(id string)
	}{
		{2, "was rejected by bob: not today", func(id string) { s.at(s.leader, "bob").MustRun("reject "+id+" --reason not today", "") }},
		{4, "was withdrawn by ann", func(id string) { s.at(s.leader, "ann").MustRun("withdraw "+id, "") }},
		{4, "has ended: no entry offers", func(string) { s.ns.Delete(t, "prod") }},
	} {
		waiting := testbed.Start(t, s.other.SSH("ann", s.keys["ann"], "request", s.db.Addr, "--reason", "debugging", "--wait"))
		id := strings.TrimSpace(waiting.Stdout.WaitFor())
		c.answer(id)
		if status := waiting.Wait(); status != c.status || !waiting.Stderr.Contains(c.outcome) {
			t.Errorf("got the status %d and %s, want %d and %q", status, waiting.Stderr, c.status, c.outcome)
		}
		s.waitNoRecords()
	}
	listed := decodeReply[[]requestView](t, s.at(s.other, "ann").MustRun("requests -o json", ""))
	if len(listed) != 3 {
		t.Errorf("the closed requests are listed as %+v", listed)
	}
}

func TestAnApprovalEndsByItselfAndSelfNeedsOnlyAReason(t *testing.T) {
	t.Parallel()
	s := newApprovalSite(t, "{by: [self], max: 1h}")
	ann := s.at(s.leader, "ann")
	assertResult(t, ann.Run("request "+s.db.Addr, ""), 1, "needs a reason")
	view := decodeReply[requestView](t, ann.MustRun("request "+s.db.Addr+" --for 5s --reason=on call -o json", ""))
	if view.State != "approved" || view.Reason != "on call" {
		t.Errorf("got %+v", view)
	}
	s.reachDB(ann).WaitClosed()
	if time.Now().Before(view.Until) {
		t.Errorf("it was cut before %s", view.Until)
	}
	ann.AssertRefused(s.db.Addr)
	s.leader.Stdout.WaitFor(append(requestEvent("request-ended", view.ID), "ended at")...)
}

func TestAnEditEndsAnApprovalForGood(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	ann, noLock := s.at(s.other, "ann"), testbed.Allows("lock", "nobody: {}")
	bystander := ann.Open(s.web.Addr)
	for reason, edit := range map[string]*corev1.ConfigMap{
		"bob is locked": testbed.Allows("lock", "bob: {locked: true}"),
		"at most 1h":    s.offer("{by: [group:dba], max: 1h}"),
		"no entry":      testbed.Allows("prod", "group:dev: {dial: [elsewhere:1], approval: %s}", byDBA),
	} {
		id := testbed.Retry(t, "the offer is back", func() (string, error) {
			result := ann.Run("request "+s.db.Addr+" --for 2h --reason migration", "")
			if result.Status != 0 || s.at(s.leader, "bob").Run("approve "+result.Stdout, "").Status != 0 {
				return "", fmt.Errorf("%+v", result)
			}
			return strings.TrimSpace(result.Stdout), nil
		})
		stream := ann.Open(s.db.Addr)
		s.apply(edit)
		stream.WaitClosed()
		s.leader.Stdout.WaitFor(append(requestEvent("request-ended", id), reason)...)
		s.waitNoRecords()
		s.apply(noLock, s.offer(byDBA))
		testbed.Eventually(t, "the target must be asked for again", func() bool {
			return strings.Contains(ann.AssertRefused(s.db.Addr), "it needs approval")
		})
	}
	bystander.AssertAlive()
}

func TestBadRequestsAndAnswersGetAClearRefusal(t *testing.T) {
	t.Parallel()
	s := newApprovalSite(t, "{by: [group:dba, ann], max: 4h}")
	s.keys["ann-admin"], s.keys["dan"] = s.keys["ann"], testbed.NewKey(t)
	alias := testbed.Authorized("ann-admin", "ann-admin", s.keys["ann"].Line)
	alias.Data["groups"] = "dba"
	s.apply(alias, testbed.Authorized("dan", "dan", s.keys["dan"].Line))
	ann := s.at(s.leader, "ann")
	id := s.ask(ann, "--reason first")
	if again := s.ask(ann, "--reason first"); again != id {
		t.Errorf("the same request is both %s and %s", id, again)
	}
	for _, c := range [][3]string{
		{"ann", "approve " + id, "is your own"},
		{"ann-admin", "approve " + id, "a key of yours"},
		{"dan", "approve " + id, "dan may not answer"},
		{"dan", "reject " + id, "dan may not answer"},
		{"dan", "withdraw " + id, "only its requester"},
		{"bob", "withdraw " + id, "reject closes it"},
		{"bob", "approve aaaaaaaa", "there is no open request aaaaaaaa"},
		{"bob", "approve ../../x", "is not the ID of a request"},
		{"bob", "approve", "write it as: approve ID"},
		{"dan", "request " + s.db.Addr + " --reason x", "no entry offers"},
		{"ann", "request " + s.web.Addr + " --reason x", "needs no approval"},
		{"ann", "request postgres --reason x", "has no port"},
		{"ann", "request " + s.db.Addr + " --for 5h --reason x", "may be asked for 4h at most"},
		{"ann", "request " + s.db.Addr + " --for soon --reason x", "expected a time"},
		{"ann", "request " + s.db.Addr + " --reason " + strings.Repeat("x", 251), "may have 250"},
	} {
		assertResult(t, s.at(s.leader, c[0]).Run(c[1], ""), 1, c[2])
	}
	if listed := s.at(s.leader, "dan").MustRun("requests -o json", ""); listed != "[]\n" {
		t.Errorf("dan sees %s", listed)
	}
	for i := range 9 {
		s.ask(ann, fmt.Sprint("--reason number ", i))
	}
	assertResult(t, ann.Run("request "+s.db.Addr+" --reason one more -o json", ""), 1, `"error":"ann has 10 requests that wait`)
	ann.MustRun("withdraw "+id, "")
	s.ask(ann, "--reason one more")
	ann.AssertRefused(s.db.Addr)
}
