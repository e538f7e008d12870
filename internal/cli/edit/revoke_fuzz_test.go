package edit

import (
	"maps"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
)

func FuzzRevokeTakesOneUsersGrantsOrSaysThatItCannot(f *testing.F) {
	for _, seed := range []string{
		"# team\nalice: &a\n  dial: [db:1, web:2] # why\n  deny: [db:2]\n\nbob: *a\n",
		"bob: {dial: &l [db:1]}\r\nalice: {dial: *l, when: 'true'}\r\n",
		`{"alice": {"direct-tcpip": {"default": true}}, "bob": {"listen": ["unix:\/\/\/run/postern/sockets/a"]}}`,
		"{alice: {dial: db:1, locked: true}, group:dba: {dial: [db:1]}}", "alice: {dial: [db:1]}\n---\nbob: {deny: [",
		"? alice\n: dial: [db:1]\n...\n",
	} {
		f.Add(seed)
	}
	said := func(d *Draft) map[statement]bool {
		var entries []*access.Entry
		for _, item := range d.catalog().Items {
			entries = append(entries, item.Entries...)
		}
		return statements(entries)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d := draftOf(allows("team", text))
		want := said(d)
		succeed(t, d.Revoke(Revocation{Subject: alice}))
		if d.Skipped == nil {
			maps.DeleteFunc(want, func(s statement, _ bool) bool { return s.subject == alice && s.action != "" })
		}
		if got := said(written(d)); !maps.Equal(got, want) {
			t.Fatalf("got %v, want %v, with %q skipped", got, want, d.Skipped)
		}
	})
}
