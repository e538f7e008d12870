package edit

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
)

// withTimes spells out the times just before, at and after the draft's.
var withTimes = strings.NewReplacer("PAST", "2027-01-01T11:00:00Z", "NOW", "2027-01-01T12:00:00Z", "SOON", "2027-01-01T12:00:01Z").Replace

func TestPruneRemovesExpiredGrantsAndNothingElse(t *testing.T) {
	const unchanged = "="
	for name, c := range map[string]struct{ was, want, note string }{
		"at its end":       {"a: {dial: [db:1], expires: NOW}\n", "", ""},
		"before its end":   {"a: {dial: [db:1], expires: SOON}\nb: {dial: [db:1], not_before: SOON}\n", unchanged, ""},
		"only a denial":    {"a: {deny: [db:1], expires: PAST}\n", unchanged, ""},
		"beside a lock":    {"a: {dial: [db:1], locked: true, expires: PAST}\n", "a: {locked: true}\n", "restrictions of a"},
		"every kind":       {"a: {listen: [':1'], services: [{namespace: a, selector: b}], when: 'true', expires: PAST}\n", "", ""},
		"an offer":         {"a: {dial: [db:1], approval: {by: [b]}, expires: PAST}\n", "", ""},
		"the portal":       {"a: {dial: [postern:80], expires: PAST}\n", unchanged, "withholds the portal"},
		"a duplicate":      {"a: {dial: [db:1], expires: PAST}\na: {dial: [db:2]}\n", unchanged, "is invalid"},
		"an invalid entry": {"a: {dial: [db:1], deny: [db], expires: PAST}\n", unchanged, "is invalid"},
		"ferry's format": {
			`{"a":{"direct-tcpip":{"default":true,"allows":["db:2"],"blocks":["db:1"]},"expires":"PAST"}}`,
			`{"a":{"direct-tcpip":{"blocks":["db:1"]},"expires":"PAST"}}`, "restrictions of a",
		},
		"an anchor": {"a: {dial: &dbs [db:1], expires: PAST}\nb: {deny: *dbs}\n", "b: {deny: ['db:1']}\n", ""},
		"an anchor in the same entry": {
			"a:\n  dial: &dbs\n    - db:1\n  deny: *dbs\n  expires: PAST\n", "a:\n  deny:\n    - db:1\n", "restrictions",
		},
		"comments and layout": {
			"# team\r\na:   # lead\r\n    expires: PAST\r\n    # never\r\n    deny:\r\n    -   'db:2'\r\n    dial:\r\n    - db:1\r\n\r\n" +
				"b: {dial: [db:1], expires: PAST}\r\n# last\r\nc:  {dial: [db:1]}\r\n",
			"# team\r\na:   # lead\r\n    # never\r\n    deny:\r\n    -   'db:2'\r\n\r\n# last\r\nc:  {dial: [db:1]}\r\n", "restrictions",
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := draftOf(allows("team", withTimes(c.was)))
			d.Prune()
			if c.want == unchanged {
				c.want = c.was
			}
			if got := d.dataOf("team")[access.AllowsKey]; got != withTimes(c.want) || (d.is["team"] == nil) != (c.want == "") {
				t.Errorf("got %q, want %q", got, c.want)
			}
			assertNoted(t, d.Notes, c.note)
			assertNoted(t, d.Skipped, "")
			if (d.Summary == nil) != (d.Changes() == nil) {
				t.Errorf("the summary %q does not match the changes", d.Summary)
			}
		})
	}
}
