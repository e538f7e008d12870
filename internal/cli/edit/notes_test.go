package edit

import (
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
)

func TestEveryChangeThatStopsAKeyWarnsOfItsOtherUsers(t *testing.T) {
	for name, change := range map[string]func(*Draft){
		"lock":          func(d *Draft) { d.Lock(alice) },
		"lock a group":  func(d *Draft) { d.Lock(access.Subject{Name: "dba", Group: true}) },
		"leave a group": func(d *Draft) { succeed(t, d.Revoke(Revocation{Subject: alice, Groups: []string{"dba"}})) },
		"replace keys": func(d *Draft) {
			succeed(t, d.Grant(Grant{Subject: alice, KeyLines: []string{keyLine(2)}, ReplaceKeys: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := draftOf(authorized("keys", "alice", "dba", keyLine(1)), authorized("ci", "deploy", "", keyLine(1)))
			change(d)
			assertNoted(t, d.Notes, "still logs in as deploy, through ci")
		})
	}
}

func TestAnUnknownNameIsReportedEvenIfItIsLockedOrACAAdmitsAnyone(t *testing.T) {
	d := draftOf(authorized("keys", "alice", "", keyLine(1)), authorized("ca", "*", "", "cert-authority "+keyLine(2)))
	for range 2 {
		d = written(d)
		d.Location.Name = "namespace a"
		d.Lock(access.Subject{Name: "alcie"})
		assertNoted(t, d.Notes, "alcie has no key and no grant in namespace a, but a CA may admit any name (did you mean alice?)")
	}
}

func TestAPrintedCommandCanBePasted(t *testing.T) {
	at := Location{Flags: []string{"--context", "my cluster"}}
	for user, want := range map[string]string{
		"jo+ops@example.com": `postern lock jo+ops@example.com --context 'my cluster'`,
		"o'neil@example.com": `postern lock 'o'\''neil@example.com' --context 'my cluster'`,
		"-x":                 `postern lock --context 'my cluster' -- -x`,
	} {
		if got := at.lockCommand(access.Subject{Name: user}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
