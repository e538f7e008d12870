package history

import (
	"fmt"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/audit/format"
)

const db = "pg.db.svc:5432"

func holding(h Holder) string {
	return fmt.Sprint(h.User, " ", h.Access, " ", h.Approval, " ", h.When, " ", strings.Join(h.Depends, "; "))
}

func at(n int, text string) Query { return Query{Target: target(text), Period: between(n, n)} }

func TestWhoHeldAGrant(t *testing.T) {
	type items = []format.Item
	signIn := format.Item{Kind: format.SignIn, User: "Sue", Key: "key-sue", Groups: []string{"dev"}, Expires: minute(60)}
	options := func(text string) format.Item { return with(key("cy"), func(i *format.Item) { i.Options = text }) }
	selector := with(grant("ann", ""), func(i *format.Item) { i.Selector = "{namespace: db}" })
	selected := with(selector, func(i *format.Item) { i.Kind, i.Service, i.Ports = format.Selected, "db/pg", []uint16{5432} })
	for name, c := range map[string]struct {
		items  items
		target string
		want   []string
	}{
		"a group":            {items{grant("group:dev", db)}, db, []string{"ann has"}},
		"no key":             {items{grant("dan", db)}, db, nil},
		"another port":       {items{grant("ann", "pg.db.svc:1-5431")}, db, nil},
		"another spelling":   {items{grant("ann", "pg.db:5432")}, "svc/pg.db:5432", []string{"ann has"}},
		"a local name":       {items{grant("ann", "web:80"), grant("bob", "web.db:80")}, "web.gate.svc:80", []string{"ann has"}},
		"a wildcard":         {items{grant("ann", "*.db.svc:*")}, "pg.db:5432", []string{"ann has"}},
		"perhaps a Service":  {items{grant("ann", "*.svc:*")}, "go.dev:443", []string{"ann has whether go.dev was the Service dev/go"}},
		"a pod":              {items{grant("ann", db)}, "pg-0." + db, []string{"ann has whether the Service db/pg was headless"}},
		"a range":            {items{grant("ann", "10.0.0.0/8:*")}, db, []string{"ann has whether pg.db.svc resolved into 10.0.0.0/8:*"}},
		"loopback":           {items{grant("ann", "*:*"), grant("bob", "127.0.0.1:80")}, "localhost:80", []string{"bob has"}},
		"a selector":         {items{selector, selected}, "pg.db:5432", []string{"ann has"}},
		"a Service unpicked": {items{selector, selected}, "web.db:5432", nil},
		"a condition":        {items{with(grant("ann", db), func(i *format.Item) { i.When = "false" })}, db, []string{"ann has false"}},
		"expired":            {items{with(grant("ann", db), func(i *format.Item) { i.Expires = minute(10) })}, db, nil},
		"not yet":            {items{with(grant("ann", db), func(i *format.Item) { i.NotBefore = minute(11) })}, db, nil},
		"denied":             {items{grant("ann", "*:*"), item(format.Deny, "group:dev", "pg.db:*")}, db, nil},
		"perhaps denied": {items{grant("ann", db), item(format.Deny, "ann", "10.0.0.1:*")}, db,
			[]string{"ann has whether pg.db.svc resolved into 10.0.0.1:*, which grants denies"}},
		"denied as a Service": {items{grant("ann", "go.dev:443"), item(format.Deny, "ann", "*.dev.svc:*")}, "go.dev:443",
			[]string{"ann has whether go.dev was the Service dev/go, which grants denies"}},
		"locked":  {items{grant("ann", db), grant("bob", db), item(format.Lock, "ann", "")}, db, []string{"bob has"}},
		"revoked": {items{grant("ann", db), {Kind: format.Revoked, Key: "key-ann"}}, db, nil},
		"a member": {items{grant("bob", db), grant("group:ops", "*:*"), {Kind: format.Member, User: "bob", Group: "ops"},
			item(format.Lock, "group:ops", "")}, db, nil},
		"permitopen":        {items{grant("cy", db), options(`permitopen="a:1",permitopen="pg.db:5432"`)}, db, []string{"cy has"}},
		"not in permitopen": {items{grant("cy", db), options(`permitopen="a:1"`)}, db, nil},
		"from":              {items{grant("cy", db), options(`from="::1,::2"`)}, db, []string{`cy has the key's options: from="::1,::2"`}},
		"a sign-in":         {items{grant("group:dev", db), signIn}, db, []string{"Sue has", "ann has"}},
		"a locked sign-in":  {items{grant("group:dev", db), signIn, item(format.Lock, "sue", "")}, db, []string{"ann has"}},
		"an issuer": {items{grant("group:ops", db), {Kind: format.Issuer, ConfigMap: "corp"}}, db,
			[]string{"* has signing in with corp in the group ops"}},
		"a CA": {items{grant("dan", db), {Kind: format.CA, ConfigMap: "ca", User: "*", Key: "ca"}}, db,
			[]string{"dan has a certificate from the CA in ca"}},
		"an offer":            {items{offer("group:dev", db)}, db, []string{"ann may ask"}},
		"an approval":         {items{offer("group:dev", "*.db.svc:*"), approval("ann", "pg.db:5432", 5, 20)}, db, []string{"ann has abcd"}},
		"an approval ended":   {items{offer("ann", db), approval("ann", db, 5, 10)}, db, []string{"ann may ask"}},
		"an approval too big": {items{offer("ann", db), approval("ann", db, 5, 100)}, db, []string{"ann may ask"}},
		"another approval":    {items{offer("ann", "*:*"), approval("ann", "web:5432", 5, 20)}, db, []string{"ann may ask"}},
		"no offer":            {items{approval("ann", db, 5, 20)}, db, nil},
		"a locked approver":   {items{offer("ann", db), approval("ann", db, 5, 20), item(format.Lock, "bob", "")}, db, []string{"ann may ask"}},
	} {
		t.Run(name, func(t *testing.T) {
			rows, gaps := ask(t, Granted, at(10, c.target), start("a", 0, append(c.items, key("ann", "dev"), key("bob"))...).stop(30))
			expect(t, rows, holding, c.want...)
			expectGaps(t, gaps)
		})
	}
}

func TestAGroupHasTheMembersOfThatTime(t *testing.T) {
	g := start("a", 0, key("ann", "dev"), grant("group:dev", db)).gain(10, "", "", key("bob", "dev")).lose(20, key("ann", "dev")).stop(30)
	for minute, want := range map[int][]string{9: {"ann has"}, 10: {"ann has", "bob has"}, 20: {"bob has"}} {
		rows, _ := ask(t, Granted, at(minute, db), g)
		expect(t, rows, holding, want...)
	}
	rows, gaps := ask(t, Granted, Query{}, g)
	expect(t, rows, holding, "bob has")
	expectGaps(t, gaps)
}

func TestAGrantKeepsItsAuthorAcrossBaselinesAndRestarts(t *testing.T) {
	old, added := grant("ann", "web:80"), grant("ann", db)
	a := start("a", 0, key("ann"), old).gain(5, "eve", "ticket 7", added).baseline(10, key("ann"), old, added).stop(20)
	b := start("b", 15, key("ann"), old, added).lose(30, added).stop(35)
	c := start("c", 40, key("ann"), added).stop(50)
	origin := func(h Holder) string {
		return fmt.Sprint(h.Grant, " ", h.GrantedBy[0].Author, " ", h.GrantedBy[0].Reason, " ", h.GrantedBy[0].LastEdit)
	}
	rows, _ := ask(t, Granted, Query{Period: between(25, 25)}, a, b, c)
	expect(t, rows, origin, db+" eve ticket 7 false", "web:80 helm true")
	// It was granted again while no gateway ran.
	rows, _ = ask(t, Granted, Query{Period: between(45, 45)}, a, b, c)
	expect(t, rows, origin, db+" helm true")
}

func TestAccessIsUnknownFromAMissingLineToTheNextBaseline(t *testing.T) {
	g := start("a", 5, key("ann"), grant("ann", db)).alive(10).lose(12, grant("ann", db)).forget().alive(14).
		baseline(20, key("ann")).alive(30)
	const unknown = "ann unknown the gap in the log (by the lines that it has: has)"
	for minute, c := range map[int]struct {
		rows []string
		gaps []GapKind
	}{
		1: {nil, []GapKind{NoLog}}, 9: {[]string{"ann has"}, nil}, 19: {[]string{unknown}, []GapKind{MissingLines}},
		20: {}, 31: {nil, []GapKind{NoStop, NoLog}},
	} {
		rows, gaps := ask(t, Granted, at(minute, db), g)
		expect(t, rows, holding, c.rows...)
		expectGaps(t, gaps, c.gaps...)
	}
}

func TestWhatLeavesAccessUnknown(t *testing.T) {
	fresh := func() *gateway { return start("a", 0, key("ann"), grant("ann", db)) }
	midway := fresh()
	midway.lines = nil
	old := &gateway{}
	old.open(0, dial("ann", db))(20)
	for kind, g := range map[GapKind]*gateway{
		NoBaseline:   midway.alive(5).baseline(15, key("ann"), grant("ann", db)).stop(20),
		Merged:       fresh().write(15, format.Line{Event: format.Merged, Since: minute(5), At: minute(15)}).stop(20),
		MissingLines: fresh().write(10, format.Line{Event: format.Change, At: minute(10), More: true}),
		OldRelease:   old,
	} {
		rows, gaps := ask(t, Granted, at(10, db), g)
		if expectGaps(t, gaps, kind); len(rows) > 0 && rows[0].Access != Unknown {
			t.Errorf("%s: got %v", kind, rows)
		}
	}
}

func TestReplicasThatDisagreeAreNamed(t *testing.T) {
	a := start("a", 0, key("ann"), grant("ann", db)).lose(5, grant("ann", db)).stop(30)
	b := start("b", 0, key("ann"), grant("ann", db)).lose(15, grant("ann", db)).stop(30)
	rows, _ := ask(t, Granted, at(10, db), a, b)
	expect(t, rows, holding, "ann has the replica: only at b")
}

func TestAnAddressIsNotComparedWithNames(t *testing.T) {
	rows, gaps := ask(t, Granted, at(10, "10.0.0.1:5432"), start("a", 0, key("ann"), grant("ann", db)).stop(30))
	expect(t, rows, holding)
	expectGaps(t, gaps, Ambiguous)
}

func TestChangesBeforeTheLastBaselineAreForgotten(t *testing.T) {
	g := start("a", 0, key("ann"))
	for i := range 3000 {
		passing := grant("ann", fmt.Sprint("web:", i+1))
		if g.gain(i, "", "", passing).lose(i, passing); i%100 == 0 {
			g.baseline(i, key("ann"))
		}
	}
	g.gain(3000, "", "", grant("ann", db))
	rows, _ := ask(t, Granted, Query{}, g)
	expect(t, rows, holding, "ann has")

	items := newSnapshot(minute(3000), func(*format.Item) bool { return true })
	l, err := read(t.Context(), inputOf(g.lines), items.observe)
	if err != nil {
		t.Fatal(err)
	}
	if kept := len(items.stateOf(l.inOrder()[0]).mentions); kept > 2900 {
		t.Errorf("%d mentions are kept", kept)
	}
}
