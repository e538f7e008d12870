package history

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/sessions"
)

func reaching(r Reach) string {
	return fmt.Sprintf("%s %s %dx %.0fm %.0fm before:%d open:%d", r.User, r.Target, r.Streams, r.Seconds/60, r.SecondsInPeriod/60,
		r.BeganBefore, r.NoEnd)
}

func reachedTarget(r Reach) string { return r.Target }

func TestStreamsThatOverlapThePeriodCount(t *testing.T) {
	for _, g := range []*gateway{start("a", 0), {}} {
		g.open(0, dial("ann", db))(5)
		early := g.open(6, dial("ann", db))
		g.open(7, dial("bob", db))
		g.open(11, dial("ann", "web:80"))(12)
		early(15)
		g.open(18, dial("ann", db))(25)
		g.open(26, dial("ann", db))(30)
		q := Query{Target: target(db), Period: between(10, 20)}
		rows, gaps := ask(t, Reached, q, g)
		expect(t, rows, reaching, "ann "+db+" 2x 16m 7m before:1 open:0", "bob "+db+" 1x 0m 0m before:1 open:1")
		if g.name == "" {
			expectGaps(t, gaps, OldRelease)
		} else {
			expectGaps(t, gaps)
		}

		streams, _ := ask(t, Streams, q, g)
		expect(t, streams, func(s Stream) string { return fmt.Sprint(s.User, " ", s.Start.Minute(), s.Seconds != nil) },
			"ann 6 true", "bob 7 false", "ann 18 true")
	}
}

func TestTheIDsOfOldProcessesRepeat(t *testing.T) {
	first, second := &gateway{}, &gateway{}
	first.open(0, dial("ann", db))(1)
	second.open(10, dial("ann", db))(12)
	rows, _ := ask(t, Reached, Query{}, first, second)
	expect(t, rows, reaching, "ann "+db+" 2x 3m 3m before:0 open:0")
}

func TestAStreamIsFoundByAnySpellingOrItsAddress(t *testing.T) {
	g := start("a", 0)
	for _, typed := range []string{"10.0.0.1:80", "web.gate:80", "web:80", "web:81"} {
		s := dial("ann", typed)
		s.Service, s.Address = "gate/web", "10.0.0.1"+typed[strings.Index(typed, ":"):]
		g.open(1, s)(2)
	}
	g.open(1, dial("ann", "web.example:80"))(2)
	for _, asked := range []string{"web:80", "web.gate.svc.cluster.local:80", "10.0.0.1:80"} {
		rows, gaps := ask(t, Reached, Query{Target: target(asked)}, g)
		expect(t, rows, reachedTarget, "10.0.0.1:80", "web.gate:80", "web:80")
		expectGaps(t, gaps)
	}
}

func TestAnOldLogDoesNotSayWhatABareNameWas(t *testing.T) {
	g := &gateway{}
	g.open(1, dial("ann", "pg:5432"))(2)
	g.open(1, dial("ann", "pg.db:5432"))(2)
	rows, gaps := ask(t, Reached, Query{Target: target(db)}, g)
	expect(t, rows, reachedTarget, "pg.db:5432")
	expectGaps(t, gaps, OldRelease, Ambiguous)
}

func TestADaysLogHasTheStreamsOfEarlierDays(t *testing.T) {
	g := start("a", 0)
	g.open(1, dial("ann", db))
	g.lines = nil
	g.baseline(100).write(100, format.Line{Event: format.StillOpen, ID: 1, Type: sessions.Stream, Subject: dial("ann", db), Since: minute(1)})
	rows, gaps := ask(t, Reached, Query{Period: between(100, 110)}, g.alive(110))
	expect(t, rows, reaching, "ann "+db+" 1x 0m 0m before:1 open:1")
	expectGaps(t, gaps)
}

func TestAStreamOfAKilledProcessEndsBeforeItsSuccessor(t *testing.T) {
	killed := start("a", 0)
	killed.open(1, dial("ann", db))
	next := start("a", 10).stop(30)
	rows, gaps := ask(t, Reached, Query{Period: between(5, 20)}, killed, next)
	expect(t, rows, reaching, "ann "+db+" 1x 0m 0m before:1 open:1")
	expectGaps(t, gaps, NoStop, NoLog)
	rows, gaps = ask(t, Reached, Query{Period: between(11, 20)}, killed, next)
	expect(t, rows, reaching)
	expectGaps(t, gaps)
}

func TestOnlyTheGapsThatCouldHideAStreamAreListed(t *testing.T) {
	g := start("a", 0).alive(5).alive(6).forget().write(7, format.Line{Event: format.Dropped, Count: 1}).alive(20)
	for _, c := range []struct {
		period Period
		want   []GapKind
	}{
		{between(0, 4), nil}, {between(0, 20), []GapKind{MissingLines, DroppedLines}}, {between(10, 20), []GapKind{MissingLines}},
		{between(-1, 4), []GapKind{NoLog}},
	} {
		_, gaps := ask(t, Reached, Query{Period: c.period}, g)
		expectGaps(t, gaps, c.want...)
	}
	_, gaps := ask(t, Reached, Query{Period: between(10, 20)}, g.baseline(21))
	expectGaps(t, gaps)
}

func TestAStreamNamesWhoAllowedIt(t *testing.T) {
	g := start("a", 0).gain(1, "eve", "on call", offer("ann", db)).gain(2, "bob", "", approval("ann", db, 2, 20))
	s := dial("ann", db)
	s.Approval = "abcd"
	g.open(3, s)(15)
	rows, _ := ask(t, Reached, Query{Period: between(10, 15)}, g)
	expect(t, rows, func(r Reach) string { return fmt.Sprint(r.GrantedBy[0].Author, r.Approvers, r.RequestReason) }, "eve[bob]incident")
}

func TestInputWithNoAuditLineIsAnError(t *testing.T) {
	for _, lines := range [][]string{nil, {"hello", `{"time":"2027-01-15T00:00:00Z","event":"login"}`}} {
		if _, err := Reached(t.Context(), inputOf(lines), Query{}); err == nil || !strings.Contains(err.Error(), "no audit line") {
			t.Errorf("%q: got %v", lines, err)
		}
	}
}

func TestLinesThatALogStoreRewroteAreExplained(t *testing.T) {
	const line = `{"time":"2027-01-15T00:00:00Z","event":"open","id":"1","action":"dial","configMap":"grants"}`
	if _, err := Reached(t.Context(), inputOf([]string{line}), Query{}); err == nil || !strings.Contains(err.Error(), "Line.id") {
		t.Errorf("got %v", err)
	}
}
