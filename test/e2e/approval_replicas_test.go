package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// atOnce runs a command for each of two clients at the same time.
func atOnce(a *testbed.Client, first string, b *testbed.Client, second string) (results [2]testbed.Result) {
	var wg sync.WaitGroup
	wg.Go(func() { results[0], _ = a.TryRun(first, "") }) // a failure shows in the result
	wg.Go(func() { results[1], _ = b.TryRun(second, "") })
	wg.Wait()
	return results
}

func TestConcurrentAnswersAtTwoReplicasHaveOneOutcome(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	ann, annToo, bob, cy := s.at(s.leader, "ann"), s.at(s.other, "ann"), s.at(s.leader, "bob"), s.at(s.other, "cy")
	const rounds = 5
	for round := range rounds {
		id := s.ask(ann, fmt.Sprint("--reason two approvers ", round))
		results := atOnce(bob, "approve -o json "+id, cy, "approve -o json "+id)
		s.reachDB(ann)
		s.reachDB(annToo)
		one, two := decodeReply[requestView](t, results[0].Stdout), decodeReply[requestView](t, results[1].Stdout)
		if one.State != "approved" || len(one.Approvers) != 1 || one.Unconfirmed != nil || fmt.Sprint(one) != fmt.Sprint(two) {
			t.Errorf("the approvers were told %+v and %+v", one, two)
		}
		cy.MustRun("withdraw "+id, "")
		ann.AssertRefused(s.db.Addr)
		s.other.Stdout.WaitFor(requestEvent("request-withdrawn", id)...)
		testbed.Eventually(t, "one approval is audited", func() bool { return len(s.audited(requestEvent("request-approved", id)...)) == 1 })

		id = s.ask(ann, fmt.Sprint("--reason withdrawal ", round))
		results = atOnce(bob, "approve "+id, annToo, "withdraw "+id)
		assertResult(t, results[1], 0, "was withdrawn by ann")
		ann.AssertRefused(s.db.Addr)
		annToo.AssertRefused(s.db.Addr)

		id = s.ask(ann, fmt.Sprint("--reason rejection ", round))
		results = atOnce(bob, "approve "+id, cy, "reject "+id)
		if results[0].Status+results[1].Status != 1 {
			t.Fatalf("approving and rejecting at once: %+v", results)
		}
		if results[0].Status == 0 {
			s.reachDB(annToo)
			ann.MustRun("withdraw "+id, "")
		}
		annToo.AssertRefused(s.db.Addr)
	}
	s.waitNoRecords()
}

func TestTwoApproversAreNeededWhereTheEntrySaysSoAlsoAcrossRestarts(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, "{by: [group:dba], max: 4h, count: 2}")
	restart := func() {
		s.leader.Restart()
		s.other.Restart()
	}
	id := s.ask(s.at(s.leader, "ann"), "--reason restore")
	for range 2 {
		assertResult(t, s.at(s.other, "bob").Run("approve "+id, ""), 0, "is approved by bob so far")
	}
	s.at(s.other, "ann").AssertRefused(s.db.Addr)
	restart()
	assertResult(t, s.at(s.leader, "cy").Run("approve "+id, ""), 0, "is approved by bob and cy")
	restart()
	s.reachDB(s.at(s.leader, "ann"))
	s.reachDB(s.at(s.other, "ann"))
}

func TestWritingLeasesCannotApproveProlongOrReviveARequest(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	ann := s.at(s.other, "ann")
	id := s.ask(ann, "--reason first")
	s.at(s.leader, "bob").MustRun("approve "+id, "")
	approved := s.leasesWith("postern.dev/record-of")[0]
	ann.MustRun("withdraw "+id, "")
	approved.ResourceVersion, approved.UID = "", ""
	if _, err := s.leases().Create(t.Context(), &approved, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	s.other.WaitLog("a record admits nobody", id)
	ann.AssertRefused(s.db.Addr)

	id = s.ask(ann, "--reason second")
	s.at(s.leader, "bob").MustRun("approve "+id, "")
	stream := s.reachDB(ann)
	lease, err := s.leases().Get(t.Context(), "postern-request-"+id, metav1.GetOptions{})
	if err == nil {
		lease.Annotations["postern.dev/record"] = strings.Replace(lease.Annotations["postern.dev/record"], ":3600,", ":7200,", 1)
		_, err = s.leases().Update(t.Context(), lease, metav1.UpdateOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	stream.WaitClosed()
	s.other.Stdout.WaitFor(append(requestEvent("request-ended", id), "seal is not valid")...)
}
