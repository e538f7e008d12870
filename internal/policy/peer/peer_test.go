package peer_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/peer"
	"github.com/postern-dev/postern/internal/policy/rule"
)

var (
	eastPin    = "SHA256:" + strings.Repeat("A", 43)
	bastionPin = "SHA256:" + strings.Repeat("E", 43)
)

func parse(user, hops string) (*peer.Peer, []configmap.Problem) {
	doc := configmap.Document{Name: "cm", Values: []configmap.Value{{Key: peer.HopsKey, Text: hops}, {Key: peer.UserKey, Text: user}}}
	return peer.Parse(doc, &rule.Options{AcceptAnyHostKey: true})
}

func TestOnlyThePinOfTheSiteItselfAdmitsItsUserAndNeverAsAClient(t *testing.T) {
	p, problems := parse("east\n", fmt.Sprintf("- ssh://west@east?host_key=%s\r\n- ssh://west@bastion?host_key=%s\r\n", eastPin, bastionPin))
	if p == nil {
		t.Fatal(problems)
	}
	table := access.NewTable()
	table.SetAuthorized(access.PeerPrefix+"cm", p.Authorized(), func(string) {})
	for login, want := range map[access.Login]bool{
		{User: "east", Fingerprint: eastPin, Pinned: true}:    true,
		{User: "east", Fingerprint: eastPin}:                  false,
		{User: "east", Fingerprint: bastionPin, Pinned: true}: false,
		{User: "west", Fingerprint: eastPin, Pinned: true}:    false,
	} {
		if verdict := table.Decide(access.Request{Login: login, Action: access.LogIn}, time.Now()); verdict.Allowed() != want {
			t.Errorf("%+v: got %+v", login, verdict)
		}
	}
}

func TestAPeerThatNoPinProvesIsInvalid(t *testing.T) {
	pinned := "ssh://west@east?host_key=" + eastPin
	for _, c := range []struct{ user, hops, want string }{
		{"east", "ssh://west@east", "that pin proves who it is"},
		{"east", "[http://proxy:3128, \"" + pinned + "\"]", "the first hop must be"},
		{"east", pinned + "|ssh://west@other", "that pin proves who it is"},
		{"east", "wss://east", "an ssh hop must come right before it"},
		{"east", "", "hops: is missing"},
		{"", pinned, "user: is missing"},
		{"*", pinned, "is not a name"},
	} {
		if p, problems := parse(c.user, c.hops); p != nil || !strings.Contains(fmt.Sprint(problems), c.want) {
			t.Errorf("%q: got %v, want %q", c.hops, problems, c.want)
		}
	}
}
