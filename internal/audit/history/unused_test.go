package history

import (
	"fmt"
	"testing"

	"github.com/postern-dev/postern/internal/audit/format"
)

func idling(i Idle) string {
	return fmt.Sprintln(i.Item.Kind, i.Subject(), i.Item.Target, i.Since.Minute(), i.Ended.Minute())
}

func TestWhatWasInForceAndNotUsed(t *testing.T) {
	expiring := func(pattern string, at int) format.Item {
		return with(grant("bob", pattern), func(i *format.Item) { i.Expires = minute(at) })
	}
	g := start("a", 0, key("ann"), key("bob"), key("cy", "dev"), grant("ann", db), grant("ann", "early:1"), grant("ann", "gone:1"),
		grant("group:dev", "web:80"), expiring("expired:1", 5), expiring("expires:1", 15), format.Item{Kind: format.CA, User: "*", Key: "ca"})
	g.open(1, dial("ann", "early:1"))(2)
	g.open(3, dial("ann", db))
	g.lose(4, grant("ann", "gone:1")).gain(11, "", "", grant("bob", "brief:1")).lose(12, grant("bob", "brief:1"))
	byCertificate := dial("dan", "web:80")
	byCertificate.Grantee, byCertificate.CA = "group:dev", "ca"
	g.open(13, byCertificate)(14)
	g.gain(25, "", "", grant("bob", "late:1")).stop(30)

	rows, gaps := ask(t, Unused, Query{Period: between(10, 20)}, g)
	expect(t, rows, idling, "grant ann early:1 10 0", "grant bob brief:1 11 12", "grant bob expires:1 10 15", "key bob 10 0", "key cy 10 0")
	expectGaps(t, gaps)

	rows, _ = ask(t, Unused, Query{User: "cy"}, g)
	expect(t, rows, idling, "key cy 0 0")
}

func TestAUseAtAnyReplicaCountsAndAMissingLineIsSaid(t *testing.T) {
	a, b := start("a", 0, key("ann"), grant("ann", db)).stop(9), start("b", 0, key("ann"), grant("ann", db))
	b.open(1, dial("ann", db))
	rows, _ := ask(t, Unused, Query{}, a, b)
	expect(t, rows, idling)
	rows, gaps := ask(t, Unused, Query{}, a, b.forget().stop(9))
	expect(t, rows, idling, "grant ann "+db+" 0 0", "key ann 0 0")
	expectGaps(t, gaps, MissingLines)
}
