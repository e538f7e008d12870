package approval

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/record"
)

// A site is a Service on a folder, at which ann may ask bob for db:5432. It must be made in a synctest bubble.
type site struct {
	*Service
	allows   *enforce.Feed
	ann, bob Caller
	follows  atomic.Bool
}

const offer = "ann: {dial: [db:5432], approval: {by: [bob], max: 4h}}"

func newSite(t *testing.T) *site {
	state := enforce.New("")
	s := &site{allows: state.Feed(configmap.Allows)}
	store := records.New(records.Config{Folder: t.TempDir(), ServiceName: "postern", State: state, Log: logr.Discard()})
	s.Service = New(Config{Records: store, State: state, Log: logr.Discard(), Leads: func() bool { return !s.follows.Load() }})
	s.ann, s.bob = s.addUser("ann"), s.addUser("bob")
	s.allow(offer)
	key, _ := record.NewKey(make([]byte, 32))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { store.Run(t.Context(), key) })
	running.Go(func() { s.Run(t.Context()) })
	synctest.Wait()
	return s
}

func (s *site) edit(change func(*access.Table, access.Touched)) {
	update := s.allows.Begin(enforce.Progress{Listed: true})
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) { change(table, touchedBy("edit")) }
	s.conf.State.Commit(update)()
}

func (s *site) addUser(name string) Caller {
	public, _, _ := ed25519.GenerateKey(nil)
	key, _ := ssh.NewPublicKey(public)
	listing, _ := access.ParseAuthorized(configmap.Document{Name: name, Values: []configmap.Value{
		{Key: access.UserKey, Text: name}, {Key: access.AuthorizedKeysKey, Text: string(ssh.MarshalAuthorizedKey(key))},
	}})
	s.edit(func(table *access.Table, touched access.Touched) { table.SetAuthorized(name, listing, touched) })
	login, _ := access.NewLogin(name, key, netip.Addr{})
	return Caller{Login: login}
}

func (s *site) allow(text string) {
	doc := configmap.Document{Name: "grants", Values: []configmap.Value{{Key: access.AllowsKey, Text: text}}}
	entries, _ := access.ParseAllows(doc, access.AllowsOptions{})
	s.edit(func(table *access.Table, touched access.Touched) { table.SetAllows("grants", entries, touched) })
}

func (s *site) ask(t *testing.T, reason string) View {
	t.Helper()
	view, err := s.Request(t.Context(), s.ann, Wish{Target: "db:5432", Period: 2 * time.Minute, Reason: reason})
	if err != nil {
		t.Fatal(err)
	}
	return view
}

func (s *site) approve(t *testing.T, id string) {
	t.Helper()
	if view, err := s.Approve(t.Context(), s.bob, id, ""); err != nil || view.State != access.Approved {
		t.Fatalf("got %+v, %v", view, err)
	}
}

// pass lets time go by, and returns how many requests are then stored.
func (s *site) pass(period time.Duration) int {
	time.Sleep(period)
	synctest.Wait()
	return s.table().CountApprovalRequests()
}

func TestARequestLapsesAfterAnHourEvenWithoutALeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := newSite(t), time.Now()
		s.follows.Store(true)
		id := s.ask(t, "x").ID
		view, err := s.Await(t.Context(), s.ann, id)
		if err != nil || view.State != access.Lapsed || time.Since(began) != time.Hour {
			t.Errorf("after %s: %+v, %v", time.Since(began), view, err)
		}
		_, err = s.Approve(t.Context(), s.bob, id, "")
		if closed, ok := errors.AsType[*access.Closed](err); !ok || closed.State != access.Lapsed {
			t.Errorf("a late approval got %v", err)
		}
		if s.pass(2*time.Second) != 1 {
			t.Error("a follower has deleted it")
		}
		if s.follows.Store(false); s.pass(2*time.Second) != 0 {
			t.Error("the leader has not deleted it")
		}
	})
}

func TestAnApprovalIsRepeatedUntilHalfOfItIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		id := s.ask(t, "x").ID
		s.pass(10 * time.Minute)
		s.approve(t, id)
		s.pass(59 * time.Second)
		if again := s.ask(t, " x "); again.ID != id || again.State != access.Approved {
			t.Errorf("before half of it: %+v", again)
		}
		s.pass(time.Second)
		if again := s.ask(t, "x"); again.ID == id || again.State != access.Pending {
			t.Errorf("after half of it: %+v", again)
		}
	})
}

func TestANewLeaderGivesItsTableTimeToCatchUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.follows.Store(true)
		s.approve(t, s.ask(t, "x").ID)
		s.allow("")
		s.pass(2 * time.Second)
		if s.follows.Store(false); s.pass(settleTime-time.Second) != 1 {
			t.Fatal("it was deleted at once")
		}
		s.allow(offer)
		if s.pass(2*settleTime) != 1 {
			t.Fatal("it was deleted although it stands")
		}
		if s.allow(""); s.pass(time.Millisecond) != 0 {
			t.Error("it outlasts its offer")
		}
	})
}

func TestNothingIsApprovedOrDeletedWhileAnInputIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		other := s.conf.State.Feed(configmap.Authorized)
		s.conf.State.Commit(other.Begin(enforce.Progress{Listed: true}))()
		id := s.ask(t, "x").ID
		other.Broken(errors.New("the watch failed"), false)
		if _, err := s.Approve(t.Context(), s.bob, id, ""); !strings.Contains(fmt.Sprint(err), "catching up") {
			t.Errorf("got %v", err)
		}
		if s.allow(""); s.pass(time.Minute) != 1 {
			t.Error("the request was deleted")
		}
		if _, err := s.Withdraw(t.Context(), s.ann, id, ""); err != nil {
			t.Errorf("it cannot be withdrawn: %v", err)
		}
	})
}

func TestAskingAndWithdrawingInALoopIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		for range requestBurst {
			if _, err := s.Withdraw(t.Context(), s.ann, s.ask(t, "x").ID, ""); err != nil {
				t.Fatal(err)
			}
		}
		_, err := s.Request(t.Context(), s.ann, Wish{Target: "db:5432", Reason: "x"})
		if !strings.Contains(fmt.Sprint(err), "too many requests") {
			t.Errorf("got %v", err)
		}
		s.pass(time.Minute / requestsPerMinute)
		s.ask(t, "x")
	})
}
