package changes

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/sessions"
)

const (
	keyLine     = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
	devServices = `group:dev: {services: [{namespace: db, selector: "access=dev", ports: [pg]}]}`
)

func inBubble(t *testing.T, test func(*testing.T, *gateway)) {
	synctest.Test(t, func(t *testing.T) {
		g := startGateway(t)
		g.expect("start", "baseline-begin", "baseline-end")
		test(t, g)
	})
}

func TestAChangeHasOnlyWhatWasGainedAndLost(t *testing.T) {
	inBubble(t, func(_ *testing.T, g *gateway) {
		g.allow("a", "ann: {dial: [web:80, web:80, db:1]}\nbob: {dial: [web:80]}")
		g.expect("change a +grant ann web:80 +grant ann db:1 +grant bob web:80")
		g.allow("a", "# a comment\nbob: {dial: [web:80]}\nann: {dial: [db:1, web:80]}")
		g.expect()
		g.allow("a", "ann: {dial: [db:1], deny: [db:2]}\nbob: {dial: [web:80], when: 'true'}")
		g.expect("change a -grant ann web:80 -grant bob web:80 +deny ann db:2 +grant bob web:80 true")
		g.allow("a", "")
		g.expect("change a deleted -grant ann db:1 -deny ann db:2 -grant bob web:80 true")

		g.put(configmap.Authorized, "k", "user", "ann", "authorized_keys", keyLine+"\ncert-authority "+keyLine, "groups", "dev")
		g.expect("change k +key ann dev +ca ann dev +member ann dev")
		g.put(configmap.Authorized, "k", "user", "ann", "authorized_keys", "not a key", "groups", "dev", "revoked_keys", keyLine)
		g.expect("change k -key ann dev -ca ann dev +revoked")
		g.allow("lock", "group:dev: {locked: true}")
		g.expect("change lock +lock dev")
		g.stop()
		g.expect("stop")
	})
}

func TestASelectorGainsAndLosesServices(t *testing.T) {
	inBubble(t, func(_ *testing.T, g *gateway) {
		g.label("one", "dev")
		g.allow("a", devServices)
		g.expect("change a +grant dev +selected dev db/one[5432]")
		g.label("two", "dev")
		g.label("one", "ops")
		g.label("one", "")
		g.expect("change db/two helm +selected dev db/two[5432]", "change db/one helm -selected dev db/one[5432]")
		g.edit(func(table *access.Table) {
			table.SetUnreadable(service.Unreadable{Namespace: "db", Resource: "endpointslices", Cause: "forbidden"}, access.NobodyAffected)
		})
		g.expect("change db/two -selected dev db/two[5432]")
	})
}

func (g *gateway) issue(groups string) {
	g.put(configmap.Issuer, "corp",
		"url", "https://corp.example", "client_id", "postern", "require", "true", "user", "claims.name", "groups", groups)
}

func (g *gateway) signIn(user string, since time.Time) {
	g.edit(func(table *access.Table) {
		if corp := table.Issuer("corp"); corp != nil {
			table.SetSignIn("of-"+user, &access.SignIn{
				Issuer: "corp", Binding: corp.Binding(), Key: "SHA256:" + user, User: user, Since: since, Ends: since.Add(8 * time.Hour),
				Lapses: time.Now().Add(time.Hour), Claims: json.RawMessage(`{"name": "` + user + `", "groups": ["dev"]}`),
			}, func(string) {})
		}
	})
}

func TestASignInFollowsItsIssuerAndLapsesByItself(t *testing.T) {
	inBubble(t, func(t *testing.T, g *gateway) {
		since := time.Now()
		g.issue("claims.groups")
		g.signIn("ann", since)
		g.expect("change corp +issuer true", "change of-ann ann +sign-in ann dev")
		time.Sleep(time.Minute + time.Millisecond)
		g.signIn("ann", since)
		lapses := time.Now().Add(time.Hour)
		g.expect()
		g.issue(`["ops"]`)
		g.expect("change corp -sign-in ann dev +sign-in ann ops")
		g.put(configmap.Authorized, "k", "user", "Ann")
		g.put(configmap.Authorized, "k")
		g.expect("change k -sign-in ann ops", "change k deleted +sign-in ann ops")

		time.Sleep(2 * time.Hour)
		if lines := g.take(); len(lines) != 1 || len(lines[0].Lost) != 1 || !lines[0].At.Equal(lapses) {
			t.Errorf("got %+v", lines)
		}
	})
}

func (g *gateway) request(state access.RequestState) {
	r := &access.ApprovalRequest{ID: "x1", Requester: access.Person{User: "ann"}, Target: "db:1", Seconds: 60, Reason: "outage", State: state}
	switch state {
	case access.Approved:
		r.Approvers, r.Granted = []access.Person{{User: "bob"}, {User: "cy"}}, time.Now()
	case access.Withdrawn:
		r.ClosedBy, r.Remark = "ann", "done"
	}
	g.edit(func(table *access.Table) { table.SetApprovalRequest("r", r, func(string) {}) })
}

func TestAnApprovalIsAnItemFromItsLastApproverUntilItIsClosed(t *testing.T) {
	inBubble(t, func(_ *testing.T, g *gateway) {
		g.allow("a", "ann: {dial: [db:1], approval: {by: [group:dba], count: 2, max: 2h}}")
		g.request(access.Pending)
		g.expect("change a +grant ann db:1 {[group:dba] 2 7200}")
		g.request(access.Approved)
		g.request(access.Withdrawn)
		g.expect("change r cy outage +approval ann db:1 bob,cy", "change r ann done -approval ann db:1 bob,cy")
	})
}

func TestEachDayBeginsWithABaselineAndWhatIsStillOpen(t *testing.T) {
	inBubble(t, func(t *testing.T, g *gateway) {
		g.allow("a", "ann: {dial: [web:80]}")
		g.log.Begin(t.Context(), sessions.Stream, audit.Subject{ConfigMap: "ended"}).End(nil)
		g.log.Begin(t.Context(), sessions.Stream, audit.Subject{ConfigMap: "lasting"})
		g.take()
		time.Sleep(day - time.Second)
		g.expect()
		time.Sleep(time.Second)
		g.expect("baseline-begin", "baseline a =grant ann web:80", "still-open lasting", "baseline-end")
	})
}

func manyGrants(prefix string, count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "%s%d: {dial: [web:80]}\n", prefix, i)
	}
	return text.String()
}

func TestALargeChangeToASlowOutputRefusesAndDropsNothing(t *testing.T) {
	const grants = 12_000 // of 250 bytes each, which is more than the queue admits
	synctest.Test(t, func(t *testing.T) {
		g := startGateway(t)
		g.slowDown(time.Second)
		g.allow(strings.Repeat("a", 180), manyGrants("u", grants))
		for range 200 {
			time.Sleep(time.Second)
			g.log.Deny(audit.Subject{}, "no grant")
			if err := g.log.Err(); err != nil {
				t.Fatal(err)
			}
		}
		g.stop()
		time.Sleep(time.Minute)
		lines := g.take()
		items, _ := replay(t, lines)
		denials := slices.DeleteFunc(slices.Clone(lines), func(l format.Line) bool { return l.Event != format.Denial })
		last := slices.DeleteFunc(lines, func(l format.Line) bool { return l.Event != format.Change || l.More })
		if len(items) != grants || len(denials) < 199 || len(last) != 1 {
			t.Errorf("got %d items, %d denials, and %d lines that end a change", len(items), len(denials), len(last))
		}
	})
}

func TestChangesThatOutrunTheOutputAreMergedAndTheLogSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := startGateway(t)
		unblock := g.block()
		g.allow("large", manyGrants("u", 3000))
		synctest.Wait()
		for i := range maxQueuedVersions + 9 {
			time.Sleep(time.Millisecond)
			g.allow("a", fmt.Sprintf("ann: {dial: [web:%d]}", i+1))
		}
		unblock()
		lines := g.take()
		replay(t, lines)
		merged, sum := lines[len(lines)-2], summary(lines[len(lines)-1])
		if merged.Count != 10 || merged.At.Sub(merged.Since) != 9*time.Millisecond || sum != "change a -grant ann web:511 +grant ann web:521" {
			t.Errorf("got %+v and %s", merged, sum)
		}
	})
}

func TestADroppedLineLeavesAGapAndIsFollowedByABaseline(t *testing.T) {
	inBubble(t, func(t *testing.T, g *gateway) {
		unblock := g.block()
		for range 10_000 {
			g.log.Begin(t.Context(), sessions.Stream, audit.Subject{Target: strings.Repeat("a", 1000)}).End(nil)
		}
		unblock()
		time.Sleep(shortestBaselineInterval)
		lines := g.take()
		before, dropped, end := lines[len(lines)-4], lines[len(lines)-3], lines[len(lines)-1]
		if dropped.Count == 0 || dropped.Seq != before.Seq+uint64(dropped.Count)+1 || end.Event != format.BaselineEnd {
			t.Errorf("got %+v", lines[len(lines)-4:])
		}
	})
}

func TestAChangeThatShutdownCutsShortLeavesAGap(t *testing.T) {
	inBubble(t, func(t *testing.T, g *gateway) {
		g.slowDown(300 * time.Millisecond)
		g.allow("large", manyGrants("u", 6000))
		g.stop()
		lines := g.take()
		if before, stop := lines[len(lines)-2], lines[len(lines)-1]; stop.Event != format.Stop || stop.Seq != before.Seq+2 {
			t.Errorf("%s has the number %d, and %s %d", before.Event, before.Seq, stop.Event, stop.Seq)
		}
	})
}

func TestTheChangesOfRandomEditsAddUpToTheNextBaseline(t *testing.T) {
	entries := []string{
		"", devServices, "ann: {dial: [web:80]}\n" + devServices, "ann: {dial: [web:80, db:1], expires: 2001-01-01}", "ann: {locked: true}",
		"ann: {dial: [web:80]}\nann: {deny: [db:1]}", `bob: {services: [{namespace: db, selector: "*"}, {namespace: db, selector: "*"}]}`,
		"ann: [",
	}
	synctest.Test(t, func(t *testing.T) {
		g, random := startGateway(t), rand.New(rand.NewPCG(1, 2))
		pick := func(from ...string) string { return from[random.IntN(len(from))] }
		edits := []func(){
			func() { g.allow(pick("a", "b"), pick(entries...)) },
			func() { g.label(pick("one", "two"), pick("", "dev", "ops")) },
			func() {
				g.put(configmap.Authorized, "k", "user", pick("ann", "cy"), "authorized_keys", pick(keyLine, "", "bad"))
			},
			func() { g.issue(pick("claims.groups", `["ops"]`, "(")) },
			func() { g.signIn(pick("ann", "bob"), time.Now()) },
			func() { g.request(access.RequestState(pick("pending", "approved", "withdrawn"))) },
		}
		const days = 3
		for range days {
			for range 100 {
				edits[random.IntN(len(edits))]()
				time.Sleep(time.Duration(random.IntN(20)) * time.Minute)
			}
			// These are merged into steps that change several kinds of object at once.
			unblock := g.block()
			g.allow("large", manyGrants(pick("u", "v", "w")+fmt.Sprint(random.Int()), 1500))
			for range maxQueuedVersions + 50 {
				edits[random.IntN(len(edits))]()
			}
			unblock()
			time.Sleep(time.Until(time.Now().Truncate(day).Add(day)))
		}
		if _, baselines := replay(t, g.take()); baselines != days+1 {
			t.Errorf("got %d baselines", baselines)
		}
	})
}
