package signin

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/postern-dev/postern/test/testbed"
)

func TestBadClaimsSignNobodyIn(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.apply(testbed.Authorized("bob", "Bob@corp.example", testbed.NewKey(t).Line))
	s.start()
	for _, c := range []struct {
		claims testbed.Claims
		cause  string
	}{
		{testbed.Claims{"nonce": "another"}, "nonce is not that of this sign-in"},
		{testbed.Claims{"nonce": ""}, "nonce is not that of this sign-in"},
		{testbed.Claims{"exp": time.Now().Add(-time.Minute).Unix()}, "the token expired at"},
		{testbed.Claims{"iss": "https://other.example"}, "issued by a different provider"},
		{testbed.Claims{"aud": "another-client"}, "expected audience"},
		{testbed.Claims{"email_verified": false}, "has not verified the email address"},
		{testbed.Claims{"email_verified": nil}, "has not verified the email address"},
		{testbed.Claims{"email": "alice@other.example"}, "do not meet require"},
		{testbed.Claims{"email": "<b>a b</b>@corp.example"}, "unusable name"},
		{testbed.Claims{"email": "link-east@corp.example"}, "reserved"},
		{testbed.Claims{"email": "bob@corp.example"}, "is listed in bob"},
		{testbed.Claims{"groups": 7}, "groups in corp fails"},
		{testbed.Claims{"groups": slices.Repeat([]string{"a-long-group-name"}, 2000)}, "the claims are larger than"},
		{testbed.Claims{"groups": nil, "_claim_names": testbed.Claims{"groups": "src1"},
			"_claim_sources": testbed.Claims{"src1": testbed.Claims{"endpoint": s.provider.URL + "/elsewhere"}}}, "as Entra does above 200"},
	} {
		h := s.guest()
		s.assertRefused(t, h, h.TrySignIn(s.provider, "corp", testbed.Person("alice", "dba").With(c.claims)).Text, c.cause)
	}
}

func TestABadCallbackSignsNobodyIn(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	callback := func(h holder) string {
		return s.provider.Authorize(h.BeginSignIn("corp"), testbed.Person("alice", "dba"))
	}
	const noSuchState = "the state belongs to no sign-in that was started on this SSH connection"
	for _, c := range []struct{ name, value, cause string }{
		{"state", "another", noSuchState},
		{"state", "", noSuchState},
		{"code", "", "has no code"},
		{"code", "made-up", "the provider refused: invalid_grant"},
		{"iss", "https://other.example", "is from the issuer"},
		{"error", "access_denied", "the provider refused: access_denied"},
	} {
		h := s.guest()
		page, err := url.Parse(callback(h))
		must(t, err)
		query := page.Query()
		query.Set(c.name, c.value)
		page.RawQuery = query.Encode()
		s.assertRefused(t, h, h.Browse(page.String()).Text, c.cause)
	}

	t.Log("a callback works only on its own connection, and only once")
	h, other := s.guest(), s.guest()
	page := callback(h)
	s.assertRefused(t, other, other.Browse(page).Text, noSuchState)
	sameKey := holder{s.Login("me", h.key), h.key}
	s.assertRefused(t, sameKey, sameKey.Browse(page).Text, noSuchState)
	assertContains(t, h.Browse(page).Text, "Signed in")
	assertContains(t, h.Browse(page).Text, noSuchState)
	s.reachDB(sameKey.Client)
}

func hang(_ http.ResponseWriter, request *http.Request, _ http.Handler) { <-request.Context().Done() }

func sendHugeAnswer(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
	chunk := []byte(strings.Repeat(" ", 64<<10))
	for {
		if _, err := w.Write(chunk); err != nil {
			return
		}
	}
}

func answer(status int, body testbed.Claims) testbed.Intercept {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { testbed.WriteJSON(w, status, body) }
}

// quoteRequest answers with an error that contains the tokens that it was sent.
func quoteRequest(w http.ResponseWriter, request *http.Request, _ http.Handler) {
	sent := request.Form.Encode() + " " + request.Header.Get("Authorization")
	testbed.WriteJSON(w, http.StatusBadRequest, testbed.Claims{"error": "invalid_request", "error_description": sent})
}

func TestAProviderThatMisbehavesSignsNobodyIn(t *testing.T) {
	t.Parallel()
	redirect := func(w http.ResponseWriter, request *http.Request, _ http.Handler) {
		http.Redirect(w, request, "/elsewhere", http.StatusTemporaryRedirect)
	}
	tokens := testbed.Claims{"access_token": "opaque", "token_type": "Bearer"}
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + ".e30."
	for _, c := range []struct {
		name, path string
		intercept  testbed.Intercept
		cause      string
	}{
		{"token hangs", testbed.TokenPath, hang, "did not answer within 10s"},
		{"userinfo hangs", testbed.UserinfoPath, hang, "did not answer within 10s"},
		{"discovery hangs", testbed.DiscoveryPath, hang, "did not answer within 10s"},
		{"token is huge", testbed.TokenPath, sendHugeAnswer, "the answer is larger than"},
		{"userinfo is huge", testbed.UserinfoPath, sendHugeAnswer, "the answer is larger than"},
		{"keys are huge", testbed.KeysPath, sendHugeAnswer, "the answer is larger than"},
		{"no keys", testbed.KeysPath, answer(http.StatusOK, nil), "publishes no signing key"},
		{"discovery of another", testbed.DiscoveryPath, answer(http.StatusOK, testbed.Claims{"issuer": "other"}), "url must equal that"},
		{"token redirects", testbed.TokenPath, redirect, "status 307"},
		{"token quotes", testbed.TokenPath, quoteRequest, "code=[redacted]"},
		{"userinfo quotes", testbed.UserinfoPath, quoteRequest, "userinfo failed"},
		{"no ID token", testbed.TokenPath, answer(http.StatusOK, tokens), "gave no ID token"},
		{"unsigned ID token", testbed.TokenPath, answer(http.StatusOK, tokens.With(testbed.Claims{"id_token": unsigned})), "is not valid"},
		{"userinfo of another", testbed.UserinfoPath, answer(http.StatusOK, testbed.Person("bob")), "another subject"},
		{"userinfo is null", testbed.UserinfoPath, answer(http.StatusOK, nil), "another subject"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.provider.Intercept(c.path, c.intercept)
			h := s.start().guest()
			page := h.Browse(testbed.PortalURL + "/sign-in?issuer=corp")
			if page.Status == http.StatusFound {
				page = h.Browse(s.provider.Authorize(page.Location, testbed.Person("alice", "dba")))
			}
			s.assertRefused(t, h, page.Text, c.cause)
			if s.provider.Requests("/elsewhere") > 0 {
				t.Error("the gateway followed a redirect")
			}
		})
	}
}

func TestAProviderThatCannotBeReachedIsLoggedAndCountedUntilItRecovers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	untrusted, _, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	s.apply(s.corp("ca", string(untrusted)))
	s.start()
	waitIssuers := func(up, down float64) {
		testbed.Eventually(t, fmt.Sprint(up, " issuers are up and ", down, " down"), func() bool {
			return s.Metric(`postern_issuers{state="up"}`) == up && s.Metric(`postern_issuers{state="down"}`) == down
		})
	}
	s.WaitLog("the issuer is not available", "corp", "unknown authority")
	waitIssuers(1, 1)

	s.provider.Intercept(testbed.DiscoveryPath, answer(http.StatusServiceUnavailable, nil))
	s.apply(s.corp())
	s.WaitLog("the issuer is not available", "corp", "status 503")
	s.provider.Intercept(testbed.DiscoveryPath, nil)
	waitIssuers(2, 0)
	s.signIn(testbed.Person("alice"))
}

func TestThePortalAnswersOnlyItsOwnBrowserTab(t *testing.T) {
	t.Parallel()
	h := newSite(t).start().guest()
	const start = "/sign-in?issuer=corp"
	for _, c := range []struct {
		method, url, site, mode string
		status                  int
	}{
		{http.MethodGet, testbed.PortalURL + start, "same-origin", "navigate", http.StatusFound},
		{http.MethodGet, "http://127.0.0.1:8400/", "none", "navigate", http.StatusOK},
		{http.MethodGet, "http://[::1]:8400/", "", "", http.StatusOK},
		{http.MethodGet, "http://rebound.example:8400/", "", "", http.StatusForbidden},
		{http.MethodGet, "http://localhost.rebound.example:8400" + start, "", "", http.StatusForbidden},
		{http.MethodGet, "http://localhost:9999" + start, "", "", http.StatusBadRequest},
		{http.MethodGet, testbed.PortalURL + start, "cross-site", "navigate", http.StatusSeeOther},
		{http.MethodGet, testbed.PortalURL, "cross-site", "no-cors", http.StatusForbidden},
		{http.MethodPost, testbed.PortalURL + start, "", "", http.StatusMethodNotAllowed},
		{http.MethodGet, testbed.PortalURL + "/metrics", "", "", http.StatusNotFound},
	} {
		request, err := http.NewRequestWithContext(t.Context(), c.method, c.url, nil)
		must(t, err)
		request.Header = http.Header{"Sec-Fetch-Site": {c.site}, "Sec-Fetch-Mode": {c.mode}}
		if page, err := h.TryBrowse(request); err != nil || page.Status != c.status {
			t.Errorf("%+v: got %+v, %v", c, page, err)
		}
	}
}

func TestSigningInAsSomebodyElseShowsItsPageAndEndsTheOldLogins(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	h := s.signIn(testbed.Person("alice", "dba"))
	stream := s.reachDB(h.Client)
	h.SignIn(s.provider, "corp", testbed.Person("alice", "dba"))
	stream.AssertAlive()

	assertContains(t, h.TrySignIn(s.provider, "corp", testbed.Person("bob")).Text, "Signed in", "bob@corp.example")
	stream.WaitClosed()
	s.Stdout.WaitFor(`"event":"sign-in-ended"`, alice, "signed in as somebody else")
	s.AssertNoLogin(alice, h.key)
}

func TestASignInIsAuditedAndCountedFromItsStartToItsEnd(t *testing.T) {
	t.Parallel()
	s := newSite(t).start(refreshEachSecond...)
	refused := s.guest()
	refused.TrySignIn(s.provider, "corp", testbed.Person("eve").With(testbed.Claims{"email": "eve@other.example"}))
	s.Stdout.WaitFor(`"event":"sign-in-refused"`, `"issuer":"corp"`, `"subject":"id-eve"`, refused.key.Fingerprint, `"source":"127.0.0.1:`)

	h := s.signIn(testbed.Person("alice", "dba"))
	waitEvent := func(event string, parts ...string) {
		t.Helper()
		s.Stdout.WaitFor(append(parts, `"event":"`+event+`"`, `"user":"`+alice, `"issuer":"corp"`, h.key.Fingerprint)...)
	}
	waitEvent("sign-in", `"subject":"id-alice"`, `"groups":["dba"]`, `"source":"127.0.0.1:`)
	s.reachDB(h.Client)
	s.Stdout.WaitFor(s.db.Addr, alice, `"issuer":"corp"`)
	testbed.Eventually(t, "one sign-in is counted", func() bool { return s.Metric("postern_sign_ins") == 1 })
	s.provider.SetAccount(testbed.Person("alice", "dba", "sre"))
	waitEvent("sign-in-groups", `"subject":"id-alice"`, `"groups":["dba","sre"]`)
	s.provider.Disable(testbed.Person("alice"))
	waitEvent("sign-in-ended", `"subject":"id-alice"`, "invalid_grant")

	testbed.Eventually(t, "no sign-in is counted", func() bool { return s.Metric("postern_sign_ins") == 0 })
	for _, series := range []string{
		`events_total{event="sign-in"}`, `events_total{event="sign-in-refused"}`, `events_total{event="sign-in-groups"}`,
		`events_total{event="sign-in-ended"}`, `refreshes_total{result="refused"}`,
	} {
		if got := s.Metric("postern_sign_in_" + series); got != 1 {
			t.Errorf("%s is %v, want 1", series, got)
		}
	}
}

func TestTrustEmailAcceptsAnAddressThatIsNotVerified(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.apply(s.corp("trust_email", "true"))
	h := s.start().signIn(testbed.Person("Alice").With(testbed.Claims{"email_verified": nil}))
	if id := whoami(t, h.Client); id.User != alice || time.Until(id.Until).Round(time.Hour) != 12*time.Hour {
		t.Errorf("got %+v, want %s for 12 hours", id, alice)
	}
}
