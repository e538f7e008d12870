package enforce

import (
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
)

func TestAnEditOfAGroupCutsItsSignedInMembers(t *testing.T) {
	s := newSite(t)
	corp, _ := issuer.Parse(configmap.Document{Name: "corp", Values: []configmap.Value{
		{Key: "url", Text: "https://corp.example"}, {Key: "audience", Text: "postern"}, {Key: "require", Text: "true"},
		{Key: "user", Text: `"alice"`}, {Key: "groups", Text: `["Dev"]`},
	}})
	update := s.keys.Begin(s.list())
	update.Edit = func(table *access.Table, touchedBy func(string) access.Touched) {
		table.SetIssuer("corp", corp, touchedBy("corp"))
		table.SetSignIn("record", &access.SignIn{
			Issuer: "corp", Binding: corp.Binding(), Key: s.request.Fingerprint, User: "alice", Claims: json.RawMessage("{}"),
			Since: time.Now(), Ends: time.Now().Add(time.Hour),
		}, touchedBy("record"))
	}
	s.Commit(update)()
	const groupGrant = `"group:Dev": {dial: [10.0.0.1:80]}`
	s.setAllows(s.list(), "grant", groupGrant)

	var cut Cut
	if _, verdict := s.Admit(s.request, func(c Cut) { cut = c }); !verdict.Allowed() {
		t.Fatal(verdict.Reason)
	}
	if s.setAllows(Progress{}, "grant", ""); cut.Change != "grant" {
		t.Errorf("the cut is %+v", cut)
	}

	s.setAllows(Progress{}, "second", groupGrant)
	admission, _ := s.Admit(s.request, func(c Cut) { cut = c })
	finish := s.Commit(s.allowsUpdate(Progress{}, "second", ""))
	if admission.Confirm() || cut.Change != "second" {
		t.Errorf("before the change is finished, the cut is %+v", cut)
	}
	finish()

	s.keys.Broken(errors.New("unreachable"), false)
	s.setAllows(Progress{}, "grant", groupGrant)
	s.expect(t, "a group's new grant while the records may be behind", false)
	s.catchUp()
	s.expect(t, "after catching up", true)
}
