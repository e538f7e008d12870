package history

import (
	"fmt"
	"testing"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

func changing(c Change) string {
	return fmt.Sprintln(c.Time.Minute(), c.Change, c.Item.Kind, c.Subject(), c.Author, c.Reason, c.Replicas)
}

func TestEachChangeIsListedOnceForAllReplicas(t *testing.T) {
	a, b := start("a", 0), start("b", 0)
	for _, g := range []*gateway{a, b} {
		g.gain(1, "eve", "ticket 7", grant("ann", db)).lose(1, grant("ann", db)).gain(2, "eve", "again", grant("ann", db))
	}
	a.write(3, format.Line{Event: format.RequestApproved, Author: "bob", Subject: sessions.Subject{User: "ann", Target: db}})
	rows, gaps := ask(t, Changes, Query{}, a.stop(9), b.stop(9))
	expect(t, rows, changing, "1 removed grant ann [a b]", "1 added grant ann eve ticket 7 [a b]", "2 added grant ann eve again [a b]",
		"3 request-approved request ann bob [a]")
	expectGaps(t, gaps)
}

func TestChangesBearOnAUserOrATargetThroughGroups(t *testing.T) {
	g := start("a", 0).gain(1, "", "", grant("group:dev", "*.db.svc:*")).gain(2, "", "", key("ann", "dev")).
		gain(3, "", "", grant("bob", "web:5432")).gain(4, "", "", key("bob")).stop(9)
	for _, q := range []Query{{User: "ann"}, {Target: target(db)}} {
		rows, _ := ask(t, Changes, q, g)
		expect(t, rows, changing, "1 added grant group:dev [a]", "2 added key ann [a]")
	}
	rows, _ := ask(t, Changes, Query{Period: between(3, 3)}, g)
	expect(t, rows, changing, "3 added grant bob [a]")
}
