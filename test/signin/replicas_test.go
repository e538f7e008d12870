package signin

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// startPair returns once the site's first gateway leads, and a second one is ready.
func startPair(t *testing.T, args ...string) (s *site, follower *testbed.Gateway) {
	t.Helper()
	s = newClusterSite(t).start(args...)
	testbed.Eventually(t, "the first replica leads", func() bool {
		lease, err := s.leases().Get(t.Context(), "postern-leader", metav1.GetOptions{})
		return err == nil && lease.Spec.HolderIdentity != nil
	})
	return s, s.addReplica(args...)
}

func TestOneSignInServesManyConnectionsAtEveryReplicaUntilItEnds(t *testing.T) {
	t.Parallel()
	s, follower := startPair(t)
	for _, end := range []func(testbed.Key){
		func(key testbed.Key) { follower.Login("me", key).MustRun("logout", "") },
		func(key testbed.Key) { s.deleteLease(s.recordOf(key)) },
	} {
		h := s.signIn(testbed.Person("alice", "dba"))
		requests := s.provider.Requests(testbed.TokenPath, testbed.UserinfoPath)
		var streams []*testbed.Stream
		for range 10 {
			streams = append(streams, s.reachDB(follower.Login(alice, h.key)), s.reachDB(s.Login("me", h.key)))
		}
		// A sign-in's first refresh can come at any time in the period.
		if got := s.provider.Requests(testbed.TokenPath, testbed.UserinfoPath) - requests; got > 2 {
			t.Errorf("the logins caused %d requests to the provider", got)
		}
		end(h.key)
		for _, stream := range streams {
			stream.WaitClosed()
		}
		follower.AssertNoLogin(alice, h.key)
		s.AssertNoLogin(alice, h.key)
	}
}

func TestNoTwoRefreshesOverlapWhenTheLeaderIsKilledDuringOne(t *testing.T) {
	t.Parallel()
	s, follower := startPair(t, refreshEachSecond...)
	h := s.signIn(testbed.Person("alice", "dba"))
	stream := s.reachDB(follower.Login(alice, h.key))
	awaitRefreshes(t, s.Gateway, "ok", 2)
	if got := follower.Metric(`postern_sign_in_refreshes_total{result="ok"}`); got != 0 {
		t.Errorf("the follower made %v refreshes", got)
	}

	// The provider works on one refresh for longer than a takeover lasts, and then drops it.
	const slowness = 24 * time.Second
	var first atomic.Pointer[string]
	var working, repeated atomic.Bool
	s.provider.Intercept(testbed.TokenPath, func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
		token := request.FormValue("refresh_token")
		if first.CompareAndSwap(nil, &token) {
			working.Store(true)
			defer working.Store(false)
			select {
			case <-time.After(slowness):
			case <-t.Context().Done():
			}
			return
		}
		if token == *first.Load() {
			if working.Load() {
				t.Error("two refreshes of one sign-in overlap")
			}
			repeated.Store(true)
		}
		normal.ServeHTTP(w, request)
	})
	testbed.Eventually(t, "a refresh has begun", working.Load)
	s.Kill()

	testbed.Within(t, 2*testbed.Patience, "the new leader repeats the refresh", repeated.Load)
	awaitRefreshes(t, follower, "ok", 2)
	stream.AssertAlive()
	s.provider.Disable(testbed.Person("alice"))
	stream.WaitClosed()
}

func TestALeaderThatStopsDuringARefreshHandsTheNewTokenOver(t *testing.T) {
	t.Parallel()
	s, follower := startPair(t, refreshEachSecond...)
	h := s.signIn(testbed.Person("alice", "dba"))
	stream := s.reachDB(follower.Login(alice, h.key))
	proceed := s.holdRefresh()
	s.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "the leader is stopping", func() bool { return !testbed.Listening(s.SSHAddr) })
	proceed()
	s.Wait()
	awaitRefreshes(t, follower, "ok", 2)
	stream.AssertAlive()
}

func TestAFollowerEndsASessionWithoutALeader(t *testing.T) {
	t.Parallel()
	s, follower := startPair(t)
	s.Kill()
	s.apply(s.corp("session", "4s"))
	s.Gateway = follower
	h := testbed.Retry(t, "the shorter session is in force", func() (holder, error) {
		h := s.signIn(testbed.Person("alice", "dba"))
		if until := whoami(t, h.Client).Until; time.Until(until) > time.Minute {
			return h, fmt.Errorf("it lasts until %s", until)
		}
		return h, nil
	})
	h.WaitEnded()
	assertContains(t, s.Login("me", h.key).AssertRefused(s.db.Addr), "the session ended at")
}
