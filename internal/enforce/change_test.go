package enforce

import (
	"net/netip"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
)

func TestConfirmCutsAheadOfFinishAndNamesTheChangeThatRevoked(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	var cuts []Cut
	admission, _ := s.Admit(s.request, func(cut Cut) { cuts = append(cuts, cut) })

	finishHarmless := s.Commit(s.allowsUpdate(Progress{}, "harmless", "alice: {dial: [web:80]}"))
	if !admission.Confirm() {
		t.Fatalf("a harmless edit cuts: %v", cuts)
	}
	finishUnrelated := s.Commit(s.allowsUpdate(Progress{}, "unrelated", "bob: {dial: [web:80]}"))
	finishRevocation := s.Commit(s.allowsUpdate(Progress{}, "grant", ""))
	if admission.Confirm() || len(cuts) != 1 {
		t.Fatalf("after the commit it is confirmed, or its cuts are %v", cuts)
	}
	finishHarmless()
	finishUnrelated()
	finishRevocation()
	if len(cuts) != 1 || cuts[0].Change != "grant" {
		t.Errorf("the cuts are %+v", cuts)
	}
	if left := s.current.Load().unenforced; len(left) > 0 {
		t.Errorf("%d changes are still listed as unenforced", len(left))
	}
}

func TestConfirmNoticesAChangeOfTheDialledAddress(t *testing.T) {
	s := newSite(t)
	s.setKeys(s.list(), s.keyLine)
	s.setAllows(s.list(), "grant", grant)
	s.request.Dialled = netip.MustParseAddr("10.0.0.1")
	var cut Cut
	admission, _ := s.Admit(s.request, func(c Cut) { cut = c })

	update := s.allows.Begin(Progress{})
	update.EditObjects = func(table *access.Table, affectedBy func(string) access.Affected) {
		table.SetAllows("grant", nil, func(string) {})
		affectedBy("Service db/web").Address(s.request.Dialled)
	}
	defer s.Commit(update)()
	if admission.Confirm() || cut.Change != "Service db/web" {
		t.Errorf("the cut is %+v", cut)
	}
}
