package enforce

import (
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func (s *site) setRoster(users string) {
	fact, _ := access.ParseFacts(configmap.Document{Name: "facts-oncall", Values: []configmap.Value{
		{Key: "facts", Text: users}, {Key: "valid_until", Text: time.Now().Add(time.Minute).Format(time.RFC3339)},
	}}, time.Hour, time.Now())
	update := s.keys.Begin(Progress{}) // any feed will do
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) {
		table.SetFacts("facts-oncall", fact, touchedBy("facts-oncall"))
	}
	s.Commit(update)()
}

func newRosterSite(t *testing.T, users string) *site {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", `alice: {dial: [10.0.0.1:80], when: user in facts.oncall}`)
	s.setRoster(users)
	return s
}

func TestFactsOnlyNarrowWhileAllowsIsBehind(t *testing.T) {
	s := newRosterSite(t, "[bob]")
	s.allows.Broken(errors.New("away"), false)
	s.setRoster("[alice]")
	s.expect(t, "joining while behind", false)
	s.catchUp()
	s.expect(t, "after catching up", true)

	cut := false
	s.Admit(s.request, func(Cut) { cut = true })
	s.allows.Broken(errors.New("away"), false)
	s.setRoster("[alice, bob]")
	s.expect(t, "staying while behind", true)
	s.setRoster("[bob]")
	if s.expect(t, "leaving while behind", false); !cut {
		t.Error("the leaver was not cut")
	}
}

func TestNewFactsAddNoAddressWhileAllowsIsBehind(t *testing.T) {
	s := newRosterSite(t, "[bob]")
	s.setAllows(s.list(), "other", `alice: {dial: [10.0.0.2:80]}`)
	s.allows.Broken(errors.New("away"), false)
	s.setRoster("[alice]")
	s.request.Target.Host, s.request.Resolved = "web", []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("10.0.0.2")}
	if got := s.Decide(s.request).Addresses; len(got) != 1 || got[0] != s.request.Resolved[1] {
		t.Errorf("may dial %v", got)
	}
}

func TestAStreamLastsAsLongAsItsFactsAreRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cutAt := newRosterSite(t, "[alice]"), make(chan time.Time, 1)
		s.Admit(s.request, func(Cut) { cutAt <- time.Now() })
		<-time.After(45 * time.Second)
		s.setRoster("[alice]")
		if want, got := time.Now().Add(time.Minute), <-cutAt; !got.Equal(want) {
			t.Errorf("cut at %s, want %s", got, want)
		}
	})
}
