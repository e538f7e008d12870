package enforce

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A site is a State with alice's key at hand, fed as controllers would.
type site struct {
	*State
	keys, allows *Feed
	keyLine      string
	request      access.Request
}

func newSite(t *testing.T) *site {
	t.Helper()
	public, _, _ := ed25519.GenerateKey(nil)
	key, err := ssh.NewPublicKey(public)
	if err != nil {
		t.Fatal(err)
	}
	login, _ := access.NewLogin("alice", key, netip.Addr{})
	s := &site{State: New(""), keyLine: string(ssh.MarshalAuthorizedKey(key))}
	s.keys, s.allows = s.Feed(configmap.Authorized), s.Feed(configmap.Allows)
	s.request = access.Request{Login: login, Action: access.Dial, Target: address.Address{Host: "10.0.0.1", Port: 80}}
	return s
}

const grant = `alice: {dial: [10.0.0.1:80]}`

func (s *site) keysUpdate(p Progress, text string) *Update {
	authorized, _ := access.ParseAuthorized(configmap.Document{Name: "keys",
		Values: []configmap.Value{{Key: "user", Text: "alice"}, {Key: "authorized_keys", Text: text}}})
	update := s.keys.Begin(p)
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) {
		table.SetAuthorized("keys", authorized, touchedBy("keys"))
	}
	return update
}

func (s *site) allowsUpdate(p Progress, name, text string) *Update {
	entries, _ := access.ParseAllows(configmap.Document{Name: name, Values: []configmap.Value{{Key: "allows", Text: text}}},
		access.AllowsOptions{})
	update := s.allows.Begin(p)
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) {
		table.SetAllows(name, entries, touchedBy(name))
	}
	return update
}

func (s *site) setKeys(p Progress, text string) { s.Commit(s.keysUpdate(p, text))() }

func (s *site) setAllows(p Progress, name, text string) { s.Commit(s.allowsUpdate(p, name, text))() }

// catchUp has each feed list again, and find nothing new.
func (s *site) catchUp() {
	for _, feed := range s.feeds {
		feed.Contact()
		s.Commit(feed.Begin(Progress{Listed: true, Epoch: feed.Listing()}))()
	}
}

func (s *site) list() Progress { return Progress{Listed: true, Epoch: s.breaks} }

func (s *site) expect(t *testing.T, when string, want bool) {
	t.Helper()
	if verdict := s.Decide(s.request); verdict.Allowed() != want {
		t.Errorf("%s: allowed = %t (%s), want %t", when, verdict.Allowed(), verdict.Reason, want)
	}
}

func TestNothingIsAdmittedIfAKindHasTwoControllers(t *testing.T) {
	s := newSite(t)
	s.allows = s.Feed(configmap.Allows)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.expect(t, "while the first has not listed its denials", false)
	if err := s.Synced(); err == nil || !strings.Contains(err.Error(), "two controllers of allows") {
		t.Errorf("the reason is %v", err)
	}
}

func TestNothingIsAdmittedBeforeEveryKindHasSynced(t *testing.T) {
	s := newSite(t)
	rules := s.Feed(configmap.Rules)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.expect(t, "before rules", false)
	s.Commit(rules.Begin(Progress{Listed: true}))()
	s.expect(t, "after rules", true)
}

func TestKeysOnlyNarrowWhileAllowsIsBehind(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), "")
	s.setAllows(s.list(), "grant", grant)

	tooEarly := s.list()
	s.allows.Broken(errors.New("away"), false)
	s.setKeys(Progress{Version: "7"}, s.keyLine)
	s.expect(t, "a new key while behind", false)
	s.setAllows(tooEarly, "grant", grant)
	s.expect(t, "after a list from before the break", false)
	if version := s.Status()[1].Version; version != "" {
		t.Errorf("version %q is reported as enforced while it is held", version)
	}
	s.catchUp()
	s.expect(t, "after catching up", true)
	if version := s.Status()[1].Version; version != "7" {
		t.Errorf("enforced version = %q, want 7", version)
	}

	s.allows.Broken(errors.New("away"), false)
	s.setKeys(Progress{}, s.keyLine+"# a comment")
	s.expect(t, "a key that stays while behind", true)
	s.setKeys(Progress{}, "")
	s.expect(t, "a key removed while behind", false)
}

func TestGrantsOnlyNarrowWhileKeysAreBehind(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", "")
	s.keys.Broken(errors.New("away"), false)
	s.setAllows(Progress{}, "grant", grant)
	s.expect(t, "a new grant, for a key that may have been removed", false)
	if grants := s.Overview(s.request.Login).Grants; len(grants) > 0 {
		t.Errorf("the listing shows %v", grants)
	}
	s.catchUp()
	s.expect(t, "after catching up", true)

	s.keys.Broken(errors.New("away"), false)
	s.setAllows(Progress{}, "more", "alice: {dial: [web:80]}")
	s.expect(t, "a grant that stays", true)
	s.setAllows(Progress{}, "grant", "")
	s.setAllows(Progress{}, "grant", grant)
	s.expect(t, "a grant that was removed and made again", false)
}

func TestARestrictionIsNotLiftedWhileAnotherInputIsBehind(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.setAllows(Progress{}, "lock", "alice: {locked: true}")
	s.keys.Broken(errors.New("away"), false)
	s.setAllows(Progress{}, "lock", "")
	s.expect(t, "unlocked while the keys are behind", false)
}

func TestTheOtherKindsAreListedAgainAfterABreak(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), "")
	s.setAllows(s.list(), "grant", grant)
	s.keys.Broken(errors.New("away"), false)
	s.keys.Contact()
	s.setKeys(Progress{Listed: true, Epoch: s.keys.Listing()}, s.keyLine)
	s.expect(t, "before allows is listed", false)
	if len(s.allows.Relist) != 1 || len(s.keys.Relist) != 0 {
		t.Error("allows, and only it, should be asked for a list")
	}
	s.setAllows(s.list(), "grant", grant)
	s.expect(t, "after it is", true)
}

func TestAnEditThatIsAppliedOutOfOrderOnlyNarrows(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", "")
	s.setAllows(Progress{OutOfOrder: true}, "grant", grant)
	s.expect(t, "before the earlier edits", false)
	s.setAllows(Progress{Version: "9"}, "large", "")
	s.expect(t, "after them", true)
}

func TestASlowCutDelaysNoLaterOneButHoldsBackTheVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.setKeys(s.list(), s.keyLine)
		s.setAllows(s.list(), "grant", grant)
		closed := make(chan struct{})
		s.Admit(s.request, func(Cut) { <-closed })
		go s.Commit(s.allowsUpdate(Progress{Version: "5"}, "grant", ""))()
		synctest.Wait()

		go s.Commit(s.allowsUpdate(Progress{Version: "6"}, "other", "bob: {}"))()
		synctest.Wait()
		s.expect(t, "while the cut is under way", false)
		if version := s.Status()[0].Version; version != "" {
			t.Errorf("version %s is reported before the stream is closed", version)
		}
		close(closed)
		synctest.Wait()
		if version := s.Status()[0].Version; version != "6" {
			t.Errorf("enforced version = %q, want 6", version)
		}
	})
}

func TestAConditionThatReadsTheClockCutsAtTheNextFullSecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, end := newSite(t), time.Now().Add(90*time.Second)
		s.setKeys(s.list(), s.keyLine)
		s.setAllows(s.list(), "grant", fmt.Sprintf(`alice: {dial: [10.0.0.1:80], when: 'now < timestamp(%q)'}`, end.Format(time.RFC3339)))
		cutAt := make(chan time.Time, 1)
		s.Admit(s.request, func(Cut) { cutAt <- time.Now() })
		if got := <-cutAt; !got.Equal(end) {
			t.Errorf("cut at %s, want %s", got, end)
		}
	})
}

func TestRechecksByTheClockKeepToTheirBudgetAndTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, end := newSite(t), time.Now().Add(time.Second)
		s.setKeys(s.list(), s.keyLine)
		const entry = `alice: {dial: [10.0.0.1:%d], when: 'target.port == %[1]d && now < timestamp(%q)'}`
		s.setAllows(s.list(), "costly", fmt.Sprintf(entry, 80, end.Format(time.RFC3339)))
		s.setAllows(s.list(), "cheap", fmt.Sprintf(entry, 81, end.Format(time.RFC3339)))
		const each, many = 10 * time.Millisecond, 50
		costly, cheap := make(chan time.Time, many), make(chan time.Time, 1)
		for range many {
			s.Admit(s.request, func(Cut) { costly <- <-time.After(each) })
		}
		s.request.Target.Port = 81
		s.Admit(s.request, func(Cut) { cheap <- time.Now() })

		if late := (<-cheap).Sub(end); late > each {
			t.Errorf("the cheap condition was asked %s late", late)
		}
		inFirstSecond := 0
		for range many {
			if (<-costly).Before(end.Add(time.Second)) {
				inFirstSecond++
			}
		}
		if want := int(clockBudget / each); inFirstSecond != want {
			t.Errorf("%d rechecks in the first second, want %d", inFirstSecond, want)
		}
	})
}

func TestExpiryCutsWhenTheLastGrantEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newSite(t), time.Now()
		s.setKeys(s.list(), s.keyLine)
		for name, after := range map[string]time.Duration{"a": time.Hour, "b": 2 * time.Hour} {
			s.setAllows(s.list(), name, fmt.Sprintf(`alice: {dial: [10.0.0.1:80], expires: %q}`, start.Add(after).Format(time.RFC3339)))
		}
		cuts := make(chan Cut, 1)
		s.Admit(s.request, func(cut Cut) { cuts <- cut })
		if cut := <-cuts; time.Since(start) != 2*time.Hour || cut.Change != CauseExpiry {
			t.Errorf("cut after %s by %q, want 2h and expiry", time.Since(start), cut.Change)
		}
	})
}

func TestNoAdmissionSlipsPastARevocation(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	for range 300 {
		s.setAllows(s.list(), "grant", grant)
		var open atomic.Int32
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 20 {
					if _, verdict := s.Admit(s.request, func(Cut) { open.Add(-1) }); verdict.Allowed() {
						open.Add(1)
					}
				}
			})
		}
		s.setAllows(Progress{}, "grant", "")
		if wg.Wait(); open.Load() != 0 {
			t.Fatalf("%d admissions outlived their grant", open.Load())
		}
	}
}

func TestAKeyThatOnlyChangesItsOptionsIsNotCutWhileAllowsIsBehind(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	var cut bool
	s.Admit(s.request, func(Cut) { cut = true })

	s.allows.Broken(errors.New("away"), false)
	s.setKeys(Progress{}, "no-pty "+s.keyLine)
	s.expect(t, "what both the old line and the new allow", true)
	if cut {
		t.Error("a stream was cut that both the old line and the new allow")
	}
	if s.setKeys(Progress{}, "no-port-forwarding "+s.keyLine); !cut {
		t.Error("a stream outlived an edit that forbids it")
	}
}

func TestKeysAndGrantsEditedTogetherNeverMeetTheirOldCounterparts(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", "")
	finish := s.Commit(s.allowsUpdate(Progress{}, "grant", grant), s.keysUpdate(Progress{}, ""))
	s.expect(t, "the old key with the new grant", false)
	finish()
	s.expect(t, "after the key was removed", false)
	s.setKeys(Progress{}, s.keyLine)
	s.expect(t, "after it was put back, with no list of allows", true)
}

func TestACutNamesEveryConfigMapOfTheChangeThatTouchedTheUser(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	var cut Cut
	s.Admit(s.request, func(c Cut) { cut = c })
	s.Commit(
		s.keysUpdate(Progress{}, ""),
		s.allowsUpdate(Progress{}, "for-bob", "bob: {dial: [web:80]}"),
		s.allowsUpdate(Progress{}, "harmless", "alice: {dial: [web:80]}"),
	)()
	if want := "harmless, keys"; cut.Change != want {
		t.Errorf("the change is %q, want %q", cut.Change, want)
	}
}

func TestLargeEditsDoNotMakeTheHoldKeepEveryTable(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.keys.Broken(errors.New("unreachable"), false)
	var large strings.Builder
	for i := range largeEdit + 1 {
		fmt.Fprintf(&large, "user%d: {dial: [db:1]}\n", i)
	}
	for i := range 5 {
		s.setAllows(Progress{}, fmt.Sprint("large-", i), large.String())
	}
	kept := slices.DeleteFunc(slices.Clone(s.current.Load().hold), func(edit heldEdit) bool { return edit.replaced == nil })
	if len(kept) != maxLargeEdits {
		t.Errorf("%d tables are kept", len(kept))
	}

	s.setAllows(Progress{}, "grant", `alice: {dial: ["10.0.0.1:*"]}`)
	s.expect(t, "what she had before her first edit", true)
	s.request.Target.Port++
	s.expect(t, "what that edit adds", false)
	s.request.Target.Port--
	s.setAllows(Progress{}, "grant", grant)
	s.expect(t, "after a second edit, whose table is not kept", false)
	s.catchUp()
	s.expect(t, "after catching up", true)
}
