package issuer

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// parse reads an issuer for people, with some keys replaced or, if their text is empty, removed.
func parse(changes map[string]string) (*Issuer, string) {
	data := map[string]string{URLKey: "https://login.corp.example", ClientIDKey: "postern", RequireKey: "true"}
	maps.Copy(data, changes)
	doc := configmap.Document{Name: "corp"}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if data[key] != "" {
			doc.Values = append(doc.Values, configmap.Value{Key: key, Text: data[key]})
		}
	}
	i, problems := Parse(doc)
	return i, fmt.Sprint(problems)
}

func TestTheDefaults(t *testing.T) {
	i, problems := parse(nil)
	got := fmt.Sprint(problems, i.Session, i.Scopes, i.RedirectURL(), i.Refresh, i.TrustEmail)
	if want := "[]12h0m0s [openid email profile offline_access]http://localhost:8400/callbacktrue false"; got != want {
		t.Errorf("got %s", got)
	}
	job, _ := parse(map[string]string{ClientIDKey: "", AudienceKey: "postern", UserKey: "claims.sub"})
	if job.Session != time.Hour || job.Refresh || !job.ForJobs() {
		t.Errorf("got %+v", job)
	}
}

func TestAMistakeNamesItsKeyAndMakesTheIssuerInvalid(t *testing.T) {
	for _, c := range []struct{ key, text, problem string }{
		{URLKey, "", "url: is missing"},
		{URLKey, "http://login.corp.example", "is not a URL that starts with https://"},
		{URLKey, "https://a:b@login.corp.example", "no user, query or fragment"},
		{URLKey, "https://login.corp.example/.well-known/openid-configuration", "not its discovery document"},
		{RequireKey, "", "require: is missing"},
		{RequireKey, "claims.email.endsWith(", "require: column"},
		{RequireKey, `"yes"`, "gives string, not true or false"},
		{RequireKey, `email == "a"`, "undeclared reference to 'email'"},
		{UserKey, "[claims.sub]", "user: column 1: the expression gives list"},
		{GroupsKey, "1", "not a list of strings"},
		{ClientIDKey, "", "either client_id"},
		{AudienceKey, "postern", "either client_id"},
		{SessionKey, "1d", "write days in hours"},
		{SessionKey, "-1h", "is not a duration"},
		{ScopesKey, "email", "must include openid"},
		{AuthParamsKey, "prompt: consent", "is not NAME=VALUE"},
		{AuthParamsKey, "prompt=consent, access_type=offline", "is not NAME=VALUE"},
		{AuthParamsKey, "Redirect_URI=https://elsewhere.example", "is set by the gateway"},
		{RedirectPortKey, "0", "redirect_port: port"},
		{RefreshKey, "never", "refresh: expected true or false"},
		{CAKey, "a certificate", "ca: is not a list of certificates"},
		{CAKey, "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----", "block 1 is not a certificate"},
		{"client_secret", "hunter2", "belongs in a Secret"},
		{"group", "claims.groups", "did you mean groups"},
	} {
		i, problems := parse(map[string]string{c.key: c.text})
		if !i.Invalid || i.URL != "" || !strings.Contains(problems, c.problem) || strings.Contains(problems, "hunter2") {
			t.Errorf("%s: %q gives invalid=%t, %s", c.key, c.text, i.Invalid, problems)
		}
	}
	_, problems := parse(map[string]string{ClientIDKey: "", AudienceKey: "postern", RefreshKey: "false"})
	if !strings.Contains(problems, "user: is missing") || !strings.Contains(problems, "refresh: is only for") {
		t.Errorf("got %s", problems)
	}
}

func TestValuesMayBeTypedAsPeopleTypeThem(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.StartTLS()
	server.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	clean, _ := parse(map[string]string{CAKey: ca, SessionKey: "90m", ScopesKey: "openid groups", AuthParamsKey: "a=b+c&d=e",
		RefreshKey: "false"})
	typed, problems := parse(map[string]string{
		URLKey: " \"https://login.corp.example\"\r\n", CAKey: "\ufeffsubject=corp\r\n  " + strings.ReplaceAll(ca, "\n", " \r\n  "),
		SessionKey: "1H 30M\n", ScopesKey: "- openid\r\n- groups\r\n", AuthParamsKey: "a = b c\r\n\r\nd=e\r\n", RefreshKey: "No\n",
	})
	describe := func(i *Issuer) string { return fmt.Sprint(i.Binding(), i.Session, i.Scopes, i.AuthParams, i.Refresh) }
	if typed.Invalid || describe(typed) != describe(clean) {
		t.Errorf("got %s %s, want %s", describe(typed), problems, describe(clean))
	}
}

func TestTheBindingIsStoredAndSoNeverChanges(t *testing.T) {
	if i, _ := parse(map[string]string{SessionKey: "1h"}); i.Binding() != "d2805339e8eec79e75fdb46bdc0c9c19" {
		t.Errorf("got %s", i.Binding())
	}
}

func TestClaimsGiveAUserAndGroups(t *testing.T) {
	const ann = `"email": "Ann@Corp.example", "email_verified": true`
	corp := map[string]string{RequireKey: `claims.email.lowerAscii().endsWith("@corp.example")`, GroupsKey: "claims.groups"}
	for claims, want := range map[string]string{
		ann + `, "groups": ["a", "b"]`: "ann@corp.example [a b]",
		ann + `, "groups": "a"`:        "ann@corp.example [a]",
		ann:                            "ann@corp.example []",
		`"email": "ann@corp.example", "email_verified": "true"`:   "ann@corp.example []",
		`"email": "ann@corp.example", "email_verified": false`:    "has not verified the email address",
		`"email": "ann@corp.example"`:                             "has not verified the email address",
		`"email": "ann@corp.example.org", "email_verified": true`: "do not meet require in corp",
		`"sub": "1"`:                                 "no such claim: email",
		ann + `, "groups": [1]`:                      "groups in corp fails",
		ann + `, "groups": {"a": 1}`:                 "groups in corp fails",
		ann + `, "_claim_names": {"groups": "src1"}`: "left the groups out of the token",
		ann + `, "hasgroups": true`:                  "left the groups out of the token",
	} {
		i, _ := parse(corp)
		id, err := i.Identify(json.RawMessage("{" + claims + "}"))
		got := fmt.Sprint(id.User, " ", id.Groups)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("{%s}: got %s, want %s", claims, got, want)
		}
	}
	trusting, _ := parse(map[string]string{TrustEmailKey: "true"})
	if id, err := trusting.Identify(json.RawMessage(`{"email": "a@b"}`)); id.User != "a@b" {
		t.Errorf("with trust_email: %v", err)
	}
}

func TestAMissingClaimDropsOnlyItsOwnGroups(t *testing.T) {
	const claims = `{"email": "a@b", "email_verified": true, "groups": ["locked-out"], "realm": {}}`
	i, _ := parse(map[string]string{GroupsKey: "claims.roles + claims.groups + claims.teams"})
	if id, err := i.Identify(json.RawMessage(claims)); !slices.Equal(id.Groups, []string{"locked-out"}) {
		t.Errorf("got %q, %v", id.Groups, err)
	}
	i, _ = parse(map[string]string{GroupsKey: "claims.groups + claims.realm.roles"})
	if id, err := i.Identify(json.RawMessage(claims)); err == nil {
		t.Errorf("a missing field of a claim gives %q", id.Groups)
	}
}
