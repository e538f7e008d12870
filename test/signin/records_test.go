package signin

import (
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func (s *site) updateLease(lease *coordinationv1.Lease) {
	s.t.Helper()
	_, err := s.leases().Update(s.t.Context(), lease, metav1.UpdateOptions{})
	must(s.t, err)
}

func (s *site) deleteLease(lease *coordinationv1.Lease) {
	s.t.Helper()
	must(s.t, s.leases().Delete(s.t.Context(), lease.Name, metav1.DeleteOptions{}))
}

// copyLease creates a Lease with the content of another, and waits until the gateway has rejected it.
func (s *site) copyLease(from *coordinationv1.Lease, name string) {
	s.t.Helper()
	meta := metav1.ObjectMeta{Name: name, UID: from.UID, Labels: from.Labels, Annotations: from.Annotations}
	_, err := s.leases().Create(s.t.Context(), &coordinationv1.Lease{ObjectMeta: meta}, metav1.CreateOptions{})
	must(s.t, err)
	s.WaitLog("a record admits nobody", name, "edited, copied or made again")
}

func TestWhoeverWritesLeasesCanEndASignInButNotMakeOne(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t).start()
	bystander := s.reachDB(s.signIn(testbed.Person("bob", "dba")).Client)
	const badSeal, deleted = "edited, copied or made again", "it was revoked"
	other := testbed.NewKey(t)
	for _, c := range []struct {
		name   string
		change func(*coordinationv1.Lease, testbed.Key)
		cause  string
	}{
		{"given to another key", func(lease *coordinationv1.Lease, key testbed.Key) {
			lease.Annotations[payloadAnnotation] = strings.ReplaceAll(lease.Annotations[payloadAnnotation], key.Fingerprint, other.Fingerprint)
			s.updateLease(lease)
		}, badSeal},
		{"copied under another name", func(lease *coordinationv1.Lease, _ testbed.Key) {
			s.copyLease(lease, "postern-sign-in-"+strings.Repeat("0", 32))
			s.deleteLease(lease)
		}, deleted},
		{"deleted and made again", func(lease *coordinationv1.Lease, key testbed.Key) {
			s.deleteLease(lease)
			s.Stdout.WaitFor(`"event":"sign-in-ended"`, key.Fingerprint)
			s.copyLease(lease, lease.Name)
		}, deleted},
		{"deleted but held by a finalizer", func(lease *coordinationv1.Lease, _ testbed.Key) {
			lease.Finalizers = []string{"example.com/hold"}
			s.updateLease(lease)
			s.deleteLease(lease)
		}, deleted},
		{"unlabelled", func(lease *coordinationv1.Lease, _ testbed.Key) {
			lease.Labels = nil
			s.updateLease(lease)
		}, deleted},
	} {
		t.Log(c.name)
		h := s.signIn(testbed.Person("alice", "dba"))
		stream := s.reachDB(h.Client)
		lease := s.recordOf(h.key)
		c.change(lease, h.key)
		stream.WaitClosed()
		s.assertEnded(h.key, c.cause)
		s.AssertNoLogin(alice, h.key, other)

		again := s.Login("me", h.key)
		if lease.Finalizers != nil {
			assertContains(t, again.TrySignIn(s.provider, "corp", testbed.Person("alice", "dba")).Text, "waits for a finalizer")
			continue
		}
		again.SignIn(s.provider, "corp", testbed.Person("alice", "dba"))
		s.reachDB(again)
	}
	bystander.AssertAlive()
}

// holdRefresh makes the provider wait with the next refresh until proceed is called. It returns once that refresh has arrived.
func (s *site) holdRefresh() (proceed func()) {
	s.t.Helper()
	released := make(chan struct{})
	var arrived atomic.Bool
	s.provider.Intercept(testbed.TokenPath, func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
		if request.Form.Has("refresh_token") && !arrived.Swap(true) {
			<-released
		}
		normal.ServeHTTP(w, request)
	})
	proceed = sync.OnceFunc(func() { close(released) })
	s.t.Cleanup(proceed)
	testbed.Eventually(s.t, "a refresh has begun", arrived.Load)
	return proceed
}

func TestARefreshDoesNotBringBackASignInThatEndedMeanwhile(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t).start(refreshEachSecond...)
	h := s.signIn(testbed.Person("alice", "dba"))
	proceed := s.holdRefresh()
	h.MustRun("logout", "")
	proceed()
	s.signIn(testbed.Person("bob"))
	awaitRefreshes(t, s.Gateway, "ok", 3)
	s.AssertNoLogin(alice, h.key)
	if records := s.records(); len(records) != 1 {
		t.Errorf("there are %d records, want only bob's", len(records))
	}
}

func TestWithAFolderSignInsAndUsedTokensSurviveARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t).start(refreshEachSecond...)
	token, job := s.provider.JobToken("deploy"), s.guest()
	job.MustRun("login", token)
	person := s.signIn(testbed.Person("alice", "dba"))
	proceed := s.holdRefresh()
	s.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "the gateway is stopping", func() bool { return !testbed.Listening(s.SSHAddr) })
	proceed()
	s.Wait()
	s.Restart()

	stream := s.reachDB(s.Login(alice, person.key))
	s.reachDB(s.Login("deploy", job.key))
	assertResult(t, s.guest().Run("login", token), 1, "already used by another key")
	awaitRefreshes(t, s.Gateway, "ok", 2) // with the token that it got while it was stopping
	stream.AssertAlive()

	must(t, os.Rename(s.stateDir, s.stateDir+".removed"))
	stream.WaitClosed()
}

func TestWithoutTheAPIServerASignedInKeyWorksAndANewSignInSaysWhyItFails(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	relay := testbed.StartRelay(t, s.installation.Account.Addr)
	s.installation.Account = s.installation.Account.Via(relay)
	h := s.start(refreshEachSecond...).signIn(testbed.Person("alice", "dba"))
	relay.Cut()
	s.reachDB(s.Login(alice, h.key))
	guest := s.guest()
	s.assertRefused(t, guest, guest.TrySignIn(s.provider, "corp", testbed.Person("bob")).Text, "the gateway cannot store the sign-in")
	assertResult(t, h.Run("logout", ""), 1, "the gateway cannot end the sign-in")

	relay.Restore()
	stream := s.reachDB(h.Client)
	s.provider.Disable(testbed.Person("alice"))
	// A refresh whose first write was cut off is not repeated for 30 seconds.
	testbed.Within(t, 2*testbed.Patience, "the sign-in has ended", h.Ended)
	stream.WaitClosed()
}
