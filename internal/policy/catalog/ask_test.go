package catalog

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

const publicKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIIqI4910CfGV/VLbLTy6XXLKZwm/HZQSG/N0iAG0D29c"

// withAlice returns a catalog of her key, with options, and of an entry in each of grant-0, grant-1, ...
func withAlice(options string, entries ...string) *Catalog {
	settings := configmap.Settings{LabelKey: "kind"}
	docs := []configmap.Document{{Name: "keys", Labels: map[string]string{"kind": "authorized"},
		Values: []configmap.Value{{Key: access.AuthorizedKeysKey, Text: options + " " + publicKey}, {Key: access.UserKey, Text: "alice"}}}}
	for i, entry := range entries {
		docs = append(docs, configmap.Document{Name: fmt.Sprint("grant-", i), Labels: map[string]string{"kind": "allows"},
			Values: []configmap.Value{{Key: access.AllowsKey, Text: "alice: {" + entry + "}"}}})
	}
	return Read(docs, settings)
}

func question(t *testing.T, target string) Question {
	t.Helper()
	q := Question{User: "alice", At: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)}
	if err := q.SetTarget(target, false); err != nil {
		t.Fatal(err)
	}
	return q
}

func TestAnAnswerTellsWhatItCannotSee(t *testing.T) {
	for _, c := range []struct {
		options, entry, target, resolved string
		allowed                          bool
		depends                          string
	}{
		{"", "dial: [db:1]", "db:1", "", true, ""},
		{"", "dial: [db:1]", "db:2", "", false, ""},
		{"", "dial: [10.0.0.0/8:1]", "db:1", "", false, "allowed if db resolves into 10.0.0.0/8:1"},
		{"", "dial: [10.0.0.0/8:1]", "db:1", "10.0.0.1", true, ""},
		{"", "dial: [10.0.0.0/8:1], deny: [db:1]", "db:1", "", false, ""},
		{"", "dial: [db:1], deny: [10.0.0.7:*]", "db:1", "", true, "denied if db resolves into 10.0.0.7:*"},
		{"", "dial: [db:1], deny: [10.0.0.7:*]", "db:1", "10.0.0.7", false, ""},
		{"", `dial: ["*:*"]`, "db:1", "", true, "loopback"},
		{"", `dial: ["*:*"]`, "localhost:1", "", false, ""},
		{"", "dial: [localhost:1]", "localhost:1", "", true, ""},
		{`from="10.0.0.0/8"`, "dial: [db:1]", "db:1", "", true, "from="},
		{"cert-authority", "dial: [db:1]", "db:1", "", true, "a valid certificate"},
		{`permitopen="web:1"`, "dial: [db:1]", "db:1", "", false, ""},
	} {
		q := question(t, c.target)
		if c.resolved != "" {
			q.Resolved = []netip.Addr{netip.MustParseAddr(c.resolved)}
		}
		a := withAlice(c.options, c.entry).Ask(q)
		if depends := strings.Join(a.Depends, "; "); a.Allowed != c.allowed || !strings.Contains(depends, c.depends) ||
			(depends == "") != (c.depends == "") {
			t.Errorf("%+v: got %+v", c, a)
		}
	}
}

func TestAnAnswerLastsAsLongAsAccessDoes(t *testing.T) {
	const untilFebruary = "dial: [db:1], expires: 2027-02-01T00:00:00Z"
	for other, want := range map[string]string{
		"dial: [db:1]": "0001-01",
		"dial: [db:1], expires: 2027-03-01T00:00:00Z":    "2027-03",
		"dial: [db:1], not_before: 2027-03-01T00:00:00Z": "2027-02",
		"dial: [web:1]": "2027-02",
	} {
		if a := withAlice("", untilFebruary, other).Ask(question(t, "db:1")); !a.Allowed || a.Until.Format("2006-01") != want {
			t.Errorf("beside %s: got %+v, want until %s", other, a, want)
		}
	}
}
