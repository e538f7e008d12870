package signin

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestPeopleWhoSignInAskAndApproveButAJobCannotApprove(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.apply(testbed.Allows("prod", "group:dev: {dial: [%s], approval: {by: [group:dba, deploy]}}", s.db.Addr))
	s.start()
	if result := s.guest().Run("requests", ""); result.Status != 1 || !strings.Contains(result.Stderr, "you are not signed in") {
		t.Errorf("a guest got %+v", result)
	}
	dev, dba, job := s.signIn(testbed.Person("dana", "dev", "dba-candidates")), s.signIn(testbed.Person("alice", "dba")), s.guest()
	job.MustRun("login", s.provider.JobToken("deploy"))
	id := dev.MustRun("request "+s.db.Addr+" --reason migration", "")
	assertContains(t, job.Run("approve "+id, "").Stderr, "a job, a link and a key whose forwarding is limited cannot answer")
	dba.MustRun("approve "+id, "")
	s.reachDB(dev.Client)

	// The approval is the user's, whichever key they sign in.
	dev.MustRun("logout", "")
	stream := s.reachDB(s.signIn(testbed.Person("dana", "dev")).Client)
	s.apply(testbed.Allows("lock", "%s: {locked: true}", strings.ToUpper(alice)))
	stream.WaitClosed()
	s.Stdout.WaitFor(`"event":"request-ended"`, "its approver is locked out")
}
