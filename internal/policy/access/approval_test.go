package access

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

const devOffer = `"group:dev": {dial: [postgres:5432, web:80], approval: {by: [group:dba], max: 4h}}`

// newTeam returns a table in which ann is a developer, and bob and cy are DBAs.
func newTeam(allows string) *fixture {
	f := withUsers().allow("grants", allows)
	for user, group := range map[string]string{"ann": "dev", "bob": "dba", "cy": "dba"} {
		f.authorize(user+"-key", UserKey, user, GroupsKey, group, AuthorizedKeysKey, line(user))
	}
	return f
}

func loginOf(user string) Login {
	login, _ := NewLogin(user, key(user), office)
	return login
}

// request stores a request of ann's for two hours. With approvers, it was granted a minute ago.
func (f *fixture) request(target string, approvers ...string) *ApprovalRequest {
	r := &ApprovalRequest{
		ID: "abcd2345", Requester: f.PersonOf(loginOf("ann"), noon), Target: target, Seconds: 7200, Since: noon.Add(-time.Minute), State: Pending,
	}
	for _, user := range approvers {
		r.State, r.Granted, r.Approvers = Approved, r.Since, append(r.Approvers, f.PersonOf(loginOf(user), noon))
	}
	f.SetApprovalRequest("record", r, func(string) {})
	return r
}

func TestAnOfferGrantsOnlyTheApprovedTargetForTheTimeAskedFor(t *testing.T) {
	f := newTeam(devOffer)
	f.expectProblem(t, "")
	verdict := f.ask("ann", key("ann"), "postgres:5432")
	if expect(t, verdict, "it needs approval from group:dba"); verdict.Offer == nil || verdict.ConfigMap != "grants" {
		t.Errorf("the refusal names no offer: %+v", verdict)
	}
	if other := f.ask("ann", key("ann"), "dual:80"); other.Offer != nil {
		t.Error("a target that no entry covers is offered")
	}
	f.request("postgres:5432")
	expect(t, f.ask("ann", key("ann"), "postgres:5432"), "the request abcd2345 is waiting")

	r := f.request("postgres:5432", "bob")
	verdict = f.ask("ann", key("ann"), "postgres:5432")
	if expect(t, verdict, allowed); verdict.Approval != r.ID || verdict.Until != r.Granted.Add(2*time.Hour) {
		t.Errorf("allowed by %q until %s", verdict.Approval, verdict.Until)
	}
	expect(t, f.ask("ann", key("ann"), "web:80"), "it needs approval")
	expect(t, f.ask("bob", key("bob"), "postgres:5432"), "no grant allows")
	target, _ := address.Parse("postgres:5432")
	expect(t, f.Decide(Request{Login: loginOf("ann"), Action: Dial, Target: target}, verdict.Until), "the approval abcd2345 ended at")
}

func TestAnApprovalEndsWithItsOfferOrItsPeople(t *testing.T) {
	allow := func(text string) func(*fixture, Touched) {
		return func(f *fixture, touched Touched) {
			entries, _ := ParseAllows(document("grants", AllowsKey, text), AllowsOptions{})
			f.SetAllows("grants", entries, touched)
		}
	}
	authorize := func(name string, keysAndTexts ...string) func(*fixture, Touched) {
		return func(f *fixture, touched Touched) {
			authorized, _ := ParseAuthorized(document(name, keysAndTexts...))
			f.SetAuthorized(name, authorized, touched)
		}
	}
	for reason, edit := range map[string]func(*fixture, Touched){
		"no entry offers":       allow(""),
		"to ann on request":     allow(strings.Replace(devOffer, "postgres:5432, ", "", 1)),
		"at most 1h":            allow(strings.Replace(devOffer, "4h", "1h", 1)),
		"approval from cy":      allow(strings.Replace(devOffer, "group:dba", "cy", 1)),
		"approval from 2 of":    allow(strings.Replace(devOffer, "max:", "count: 2, max:", 1)),
		"expired at":            allow(strings.Replace(devOffer, "approval:", "expires: 2027-01-15T11:00Z, approval:", 1)),
		"denied by":             allow(devOffer + "\nann: {deny: [postgres:*]}"),
		"bob is locked":         allow(devOffer + "\nbob: {locked: true}"),
		"group:dba is locked":   allow(devOffer + "\ngroup:dba: {locked: true}"),
		"ann is locked":         allow(devOffer + "\nann: {locked: true}"),
		"is revoked by leaked":  authorize("leaked", RevokedKeysKey, line("bob")),
		"can no longer log in":  func(f *fixture, touched Touched) { f.SetAuthorized("ann-key", nil, touched) },
		"offers postgres:5432 ": authorize("ann-key", UserKey, "ann", AuthorizedKeysKey, line("ann")),
	} {
		f := newTeam(devOffer)
		r := f.request("postgres:5432", "bob")
		expect(t, f.ask("ann", key("ann"), "postgres:5432"), allowed)
		var touched []string
		edit(f, func(user string) { touched = append(touched, user) })
		if f.ask("ann", key("ann"), "postgres:5432").Allowed() || !slices.Contains(touched, "ann") && !slices.Contains(touched, AnyUser) {
			t.Errorf("%s: the target is still allowed, or the requester is not among the touched %q", reason, touched)
		}
		if _, closed := f.StandingOf(r, noon); closed == nil || closed.State != Ended || !strings.Contains(closed.Reason, reason) {
			t.Errorf("%s: got %v", reason, closed)
		}
	}
}

func TestAnApprovalOutlastsItsApproversRightAndItsRequestersKey(t *testing.T) {
	f := newTeam(devOffer)
	r := f.request("postgres:5432", "bob")
	f.SetAuthorized("bob-key", nil, func(string) {})
	f.authorize("ann-key", UserKey, "ann", GroupsKey, "dev", AuthorizedKeysKey, line("new"))
	expect(t, f.ask("ann", key("new"), "postgres:5432"), allowed)
	if _, closed := f.StandingOf(r, noon); closed != nil {
		t.Error(closed)
	}
}

func TestAFalseConditionSuspendsAnApproval(t *testing.T) {
	f := newTeam(devOffer)
	r := f.request("postgres:5432", "bob")
	f.allow("grants", strings.Replace(devOffer, "approval:", `when: 'target.port == 1', approval:`, 1))
	expect(t, f.ask("ann", key("ann"), "postgres:5432"), "the condition in grants")
	if standing, closed := f.StandingOf(r, noon); closed != nil || !standing.Suspended {
		t.Error(standing, closed)
	}
	verdict := f.ask("ann", key("ann"), "web:80")
	if expect(t, verdict, "the condition in grants"); verdict.Offer != nil {
		t.Error("the target is offered while its condition is false")
	}
}

func TestAnEntryWhoseConditionIsFalseDoesNotAnswerForOneThatHolds(t *testing.T) {
	f := newTeam(devOffer).allow("nights", `ann: {dial: [postgres:5432], when: 'target.port == 1', approval: {by: self, max: 4h}}`)
	if standing, _ := f.StandingOf(f.request("postgres:5432"), noon); standing.Met || standing.Needs() != "approval from group:dba" {
		t.Errorf("got %+v", standing)
	}
}

func TestOfTwoApprovalsTheLaterOneCounts(t *testing.T) {
	for _, record := range []string{"a", "z"} {
		f := newTeam(devOffer)
		renewal := *f.request("postgres:5432", "bob")
		renewal.ID, renewal.Granted = "renewal2", noon
		f.SetApprovalRequest(record, &renewal, func(string) {})
		if verdict := f.ask("ann", key("ann"), "postgres:5432"); verdict.Approval != renewal.ID {
			t.Errorf("got %+v", verdict)
		}
	}
}

func TestAnApprovalByOneEntrysApproversDoesNotOpenAnothers(t *testing.T) {
	f := newTeam(`ann: {dial: ["10.0.0.0/8:*"], approval: {by: [cy], max: 4h}}`)
	f.allow("easy", `ann: {dial: ["192.0.2.0/24:*"], approval: {by: [bob], max: 4h}}`)
	f.request("postgres:5432", "bob")
	expect(t, f.ask("ann", key("ann"), "postgres:5432"), "approval from cy")
	f.request("postgres:5432", "cy")
	expect(t, f.ask("ann", key("ann"), "postgres:5432"), allowed)
	expect(t, f.ask("ann", key("ann"), "db-alias:5432"), "it needs approval")
}

func TestAnApprovalIsForAServiceUnderEverySpelling(t *testing.T) {
	for _, entry := range []string{`dial: ["*.db.svc:*"]`, `services: [{namespace: db, selector: "access=dev"}]`} {
		c := newCluster(`ann: {` + entry + `, approval: {by: [bob], max: 4h}}`)
		c.expect(t, "it needs approval from bob", "web.db:80", "web.db.svc:80", "10.96.0.1:80", "pg-0.pg.db.svc:5432")
		c.request("web.db:80", "bob")
		c.expect(t, allowed, "web.db:80", "web.db.svc.cluster.local:80", "10.96.0.1:80")
		c.expect(t, "it needs approval", "web.db:81", "pg.db:5432")
		c.request("pg.db.svc:5432", "bob")
		c.expect(t, allowed, "pg-0.pg.db.svc:5432")
		c.request("pg-1.pg.db.svc:5432", "bob")
		c.expect(t, "it needs approval", "pg-0.pg.db.svc:5432", "pg.db.svc:5432")
	}
}

func TestUnlabellingAServiceEndsItsApproval(t *testing.T) {
	c := newCluster(`ann: {services: [{namespace: db, selector: "access=dev"}], approval: {by: [bob], max: 4h}}`)
	r := c.request("web.db.svc:80", "bob")
	if _, closed := c.StandingOf(r, noon); closed != nil {
		t.Fatal(closed)
	}
	c.editService("db/web", NobodyAffected, func(svc *service.Service) { svc.Labels = nil })
	if _, closed := c.StandingOf(r, noon); closed == nil {
		t.Error("the approval stands")
	}
	c.expect(t, "no grant allows", "web.db.svc:80")
}

func TestWhoMayAnswerARequest(t *testing.T) {
	f := newTeam(`"group:dev": {dial: [postgres:5432], approval: {by: [group:dba, ann, Ann, link-east], max: 4h}}`)
	dba := func(user, keys string) {
		f.authorize(user+"-key", UserKey, user, GroupsKey, "dba", AuthorizedKeysKey, keys)
	}
	f.authorize("ann-spare", UserKey, "ann", AuthorizedKeysKey, line("spare"))
	dba("Ann", line("Ann"))
	dba("shared", line("shared")+"\n"+line("spare"))
	dba("narrow", `permitopen="web:80" `+line("narrow"))
	dba("link-east", line("link-east"))
	f.authorize("dan-key", UserKey, "dan", AuthorizedKeysKey, line("dan"))
	f.authorize("dan-narrow", UserKey, "dan", GroupsKey, "dba", AuthorizedKeysKey, `permitopen="web:80" `+line("dan"))
	r := f.request("postgres:5432")
	standing, _ := f.StandingOf(r, noon)
	for user, refusal := range map[string]string{
		"bob": "<nil>", "ann": "your own", "Ann": "your own", "shared": "a key of yours", "narrow": "cannot answer", "link-east": "cannot answer",
		"dan": "may not answer", "nobody": "not authorized",
	} {
		person, err := f.ApproverOf(loginOf(user), noon)
		if err == nil {
			err = f.CheckAnswer(person, r, standing)
		}
		if !strings.Contains(fmt.Sprint(err), refusal) {
			t.Errorf("%s: got %v, want %s", user, err, refusal)
		}
	}
}

func TestLockingASignedInApproverInAnyCaseEndsTheirApprovals(t *testing.T) {
	for _, lock := range []string{"boB", "group:dbA"} {
		f := newTeam(strings.Replace(devOffer, "dba", "DBA", 1))
		r := *f.request("postgres:5432", "bob")
		r.Approvers = []Person{{User: "Bob", Key: ssh.FingerprintSHA256(key("Bob")), Groups: []string{"DBA"}, Issuer: "corp"}}
		f.SetApprovalRequest("record", &r, func(string) {})
		expect(t, f.ask("ann", key("ann"), "postgres:5432"), allowed)
		var touched []string
		entries, _ := ParseAllows(document("lock", AllowsKey, lock+": {locked: true}"), AllowsOptions{})
		f.SetAllows("lock", entries, func(user string) { touched = append(touched, user) })
		if expect(t, f.ask("ann", key("ann"), "postgres:5432"), "is locked"); !slices.Contains(touched, "ann") {
			t.Errorf("%s touched %q", lock, touched)
		}
	}
}

func TestTheOverviewTellsOffersFromGrants(t *testing.T) {
	f := newTeam(devOffer)
	f.request("postgres:5432", "bob")
	o := f.Overview(loginOf("ann"), noon)
	if len(o.Grants) != 1 || o.Grants[0].Pattern.Text != "postgres:5432" || o.Grants[0].Approval != "abcd2345" ||
		len(o.Offers) != 1 || o.Offers[0].Pattern.Text != "web:80" {
		t.Errorf("got %+v", o)
	}
}

func TestAMistakeInApprovalNeverMakesTheGrantStanding(t *testing.T) {
	for text, problem := range map[string]string{
		"ann: {dial: [web:80], approval: }":                           "expected a mapping such as {by:",
		"ann: {dial: [web:80], approval: true}":                       "expected a mapping such as {by:",
		"ann: {dial: [web:80], approval: {max: 4h}}":                  "has nobody in by",
		"ann: {dial: [web:80], approval: {by: [group: dba]}}":         "no space after the colon",
		"ann: {dial: [web:80], approval: {by: [self, bob]}}":          "cannot be combined",
		"ann: {dial: [web:80], approval: {by: [bob, bob], count: 2}}": "by names only 1",
		"ann: {dial: [web:80], approval: {by: bob, count: 0}}":        "not a number from 1",
		"ann: {dial: [web:80], approval: {by: bob, max: 4}}":          "expected a time",
		"ann: {dial: [web:80], approval: {by: bob, max: 31d}}":        "longer than 30d",
		"ann: {dial: [web:80], approval: {by: bob, mx: 4h}}":          "did you mean max?",
		"ann: {dial: [web:80], approvel: {by: bob}}":                  "did you mean approval?",
		"ann:\n  dial: [web:80]\napproval: {by: [bob]}":               "indent it under ann",
		"ann:\n  dial: [web:80]\nApprovel:\n  by: [bob]":              "indent it under ann",
		"ann:\n  dial: [web:80]\n  approval:\n  by: [bob]":            "unknown field",
	} {
		f := withUsers("ann").allow("grants", text)
		f.expectProblem(t, problem)
		if verdict := f.ask("ann", key("ann"), "web:80"); verdict.Allowed() || verdict.Offer != nil {
			t.Errorf("%q grants or offers", text)
		}
	}
	f := withUsers("ann").allowFrom(document("grants", AllowsKey, "ann: {dial: [web:80]}", "approval", "{by: [bob]}"))
	expect(t, f.ask("ann", key("ann"), "web:80"), "no grant allows")

	f = withUsers("ann").allow("grants", `ann: {listen: [":9000"], approval: {by: bob}}`)
	f.expectProblem(t, "only a target to dial can be asked for")
	expect(t, f.ask("ann", key("ann"), "listen :9000"), "no grant allows")
}

func TestAUserOrANoteCalledApprovalKeepsItsMeaning(t *testing.T) {
	f := withUsers("ann", "approval")
	f.allowFrom(document("grants", AllowsKey, "ann: {dial: [web:80]}\napproval: {dial: [web:80]}", "approval", "ticket 12"))
	expect(t, f.ask("ann", key("ann"), "web:80"), allowed)
	expect(t, f.ask("approval", key("approval"), "web:80"), allowed)
}
