package live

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

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/config"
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
	s.keys, s.allows = s.Feed(config.Authorized), s.Feed(config.Allows)
	s.request = access.Request{Login: login, Action: access.Dial, Target: address.Address{Host: "10.0.0.1", Port: 80}}
	return s
}

const grant = `alice: {dial: [10.0.0.1:80]}`

func (s *site) setKeys(p Progress, text string) {
	authorized, _ := access.ParseAuthorized(config.Document{Name: "keys", Values: []config.Value{{Key: "user", Text: "alice"}, {Key: "authorized_keys", Text: text}}})
	s.keys.Apply(p, func() map[string][]config.Problem {
		s.SetAuthorized(map[string]*access.Authorized{"keys": authorized})
		return nil
	})
}

func (s *site) setAllows(p Progress, name, text string) {
	entries, _ := access.ParseAllows(config.Document{Name: name, Values: []config.Value{{Key: "allows", Text: text}}}, "")
	s.allows.Apply(p, func() map[string][]config.Problem {
		s.SetAllows(map[string][]*access.Entry{name: entries})
		return nil
	})
}

func (s *site) list() Progress { return Progress{Listed: true, Epoch: s.allows.Listing()} }

func (s *site) expect(t *testing.T, when string, want bool) {
	t.Helper()
	if verdict := s.Decide(s.request); verdict.Allowed != want {
		t.Errorf("%s: allowed = %t (%s), want %t", when, verdict.Allowed, verdict.Reason, want)
	}
}

func TestNothingIsAdmittedIfAKindHasTwoControllers(t *testing.T) {
	s := newSite(t)
	s.allows = s.Feed(config.Allows)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.expect(t, "while the first has not listed its denials", false)
	if err := s.Synced(); err == nil || !strings.Contains(err.Error(), "two controllers of allows") {
		t.Errorf("the reason is %v", err)
	}
}

func TestNothingIsAdmittedBeforeEveryKindHasSynced(t *testing.T) {
	s := newSite(t)
	rules := s.Feed(config.Rules)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.expect(t, "before rules", false)
	rules.Apply(Progress{Listed: true}, func() map[string][]config.Problem { return nil })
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
	s.setAllows(s.list(), "grant", grant)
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

func TestARelistOfKeysWaitsForOneOfAllows(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), "")
	s.setAllows(s.list(), "grant", grant)
	s.setKeys(s.list(), s.keyLine)
	s.expect(t, "before allows is listed", false)
	if len(s.allows.Relist) != 1 {
		t.Error("allows was not asked to relist")
	}
	s.setAllows(s.list(), "grant", grant)
	s.expect(t, "after it is", true)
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
					if _, verdict := s.Admit(s.request, func(Cut) { open.Add(-1) }); verdict.Allowed {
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
	s.expect(t, "a changed line while behind", false)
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
	s.Together(func() {
		s.setAllows(s.list(), "grant", grant)
		s.expect(t, "the old key with the new grant", false)
		s.setKeys(s.list(), "")
	})
	s.expect(t, "after the key was removed", false)
	s.Together(func() { s.setKeys(s.list(), s.keyLine) })
	s.expect(t, "after it was put back, with no list of allows", true)
}

func TestACutNamesEveryConfigMapOfTheChangeThatTouchedTheUser(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	var cut Cut
	s.Admit(s.request, func(c Cut) { cut = c })
	s.Together(func() {
		s.setKeys(s.list(), "")
		s.setAllows(s.list(), "for-bob", "bob: {dial: [web:80]}")
		s.setAllows(s.list(), "harmless", "alice: {dial: [web:80]}")
	})
	if want := "harmless, keys"; cut.Change != want {
		t.Errorf("the change is %q, want %q", cut.Change, want)
	}
}
