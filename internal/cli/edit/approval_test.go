package edit

import (
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

func grantOnRequest(by ...string) Grant {
	return Grant{Subject: alice, Action: access.Dial, Targets: []string{"db:1"}, Approval: Approval{By: by}}
}

func draftWithApprovers() *Draft {
	return draftOf(authorized("a", "alice", "", keyLine(1)), authorized("b", "bob", "dba", keyLine(2)), authorized("c", "cy", "", keyLine(3)))
}

func TestAStandingGrantAndOneOnRequestAreNeverMerged(t *testing.T) {
	standing, onRequest := grantOnRequest(), grantOnRequest("group:dba", "cy")
	for _, order := range [][2]Grant{{standing, onRequest}, {onRequest, standing}, {onRequest, grantOnRequest("self")}} {
		d := draftWithApprovers()
		succeed(t, d.Grant(order[0]))
		assertNoted(t, d.Notes, "")
		d = written(d)
		succeed(t, d.Grant(order[1]))
		if changes := d.Changes(); len(changes) != 1 || changes[0].Was != nil {
			t.Errorf("after %v, %v should add one ConfigMap, and changes %v", order[0].Approval, order[1].Approval, changes)
		}
		if order[1].Approval.By != nil {
			assertNoted(t, d.Notes, map[bool]string{true: "alice needs no approval for db:1", false: "can also ask"}[order[0].Approval.By == nil])
		}
	}
}

func TestAGrantOnRequestIsSafeToRepeat(t *testing.T) {
	d := draftWithApprovers()
	succeed(t, d.Grant(grantOnRequest("group:dba", "cy")))
	again := grantOnRequest("cy", " group:dba", "cy")
	again.Approval.Max, again.Approval.Count = time.Hour, 1
	d = written(d)
	succeed(t, d.Grant(again))
	if d.Changes() != nil {
		t.Errorf("it changes %v", d.Changes())
	}
}

func TestAGrantOnRequestRefusesBadTerms(t *testing.T) {
	for want, spoil := range map[string]func(*Grant){
		"--approval-by must name":    func(g *Grant) { g.Approval = Approval{Max: time.Hour} },
		"must name who approves":     func(g *Grant) { g.Approval.By = []string{} },
		"--approval-by: self needs":  func(g *Grant) { g.Approval.By = []string{"self", "bob"} },
		"--approval-by: count is 2":  func(g *Grant) { g.Approval.Count = 2 },
		"--approval-by: \"":          func(g *Grant) { g.Approval.By = []string{"a]}\nb"} },
		"--approval-max: is longer":  func(g *Grant) { g.Approval.Max = 2 * access.LongestApproval },
		"--approval-count:":          func(g *Grant) { g.Approval.Count = 11 },
		"cannot be used with --list": func(g *Grant) { g.Action = access.Listen },
		"needs one":                  func(g *Grant) { g.Targets, g.KeyLines = nil, []string{keyLine(1)} },
	} {
		g := grantOnRequest("bob")
		spoil(&g)
		if err := draftWithApprovers().Grant(g); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRevokeKeepsAnApprovalForAsLongAsItsEntryGrants(t *testing.T) {
	d := draftOf(allows("team", "alice:\n  dial: ['db:1', 'db:2']\n  approval: {by: [bob]}\n  deny: ['db:3']\n"))
	for _, step := range [][2]string{
		{"db:1", "alice:\n  dial: ['db:2']\n  approval: {by: [bob]}\n  deny: ['db:3']\n"},
		{"db:2", "alice:\n  deny: ['db:3']\n"},
	} {
		succeed(t, d.Revoke(Revocation{Subject: alice, Targets: []string{step[0]}}))
		if got := d.dataOf("team")[access.AllowsKey]; got != step[1] {
			t.Errorf("without %s, got %q", step[0], got)
		}
	}
}
