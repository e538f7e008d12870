package signin

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/postern-dev/postern/test/testbed"
)

func TestEditingAnIssuerEndsItsSignIns(t *testing.T) {
	t.Parallel()
	anotherCA, _, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	const rebound = "the url, ca, client_id or audience of corp has changed"
	for _, c := range []struct {
		name  string
		edit  func(corp *corev1.ConfigMap, other *testbed.Provider)
		cause string
	}{
		{"unlabelled", func(corp *corev1.ConfigMap, _ *testbed.Provider) { corp.Labels = nil }, "no longer exists"},
		{"require", func(corp *corev1.ConfigMap, _ *testbed.Provider) { corp.Data["require"] = "false" }, "do not meet require"},
		{"user", func(corp *corev1.ConfigMap, _ *testbed.Provider) { corp.Data["user"] = "claims.sub" }, "now gives the name id-alice"},
		{"session", func(corp *corev1.ConfigMap, _ *testbed.Provider) { corp.Data["session"] = "1s" }, "the session ended at"},
		{"url", func(corp *corev1.ConfigMap, other *testbed.Provider) { corp.Data["url"] = other.URL }, rebound},
		{"ca", func(corp *corev1.ConfigMap, _ *testbed.Provider) { corp.Data["ca"] += string(anotherCA) }, rebound},
		{"client_id", func(corp *corev1.ConfigMap, _ *testbed.Provider) { corp.Data["client_id"] = "other" }, rebound},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s, other := newClusterSite(t).start(refreshEachSecond...), testbed.StartProvider(t)
			job := s.guest()
			job.MustRun("login", s.provider.JobToken("deploy"))
			h := s.signIn(testbed.Person("alice", "dba"))
			stream, bystander := s.reachDB(h.Client), s.reachDB(job.Client)

			s.ns.Edit(t, "corp", func(corp *corev1.ConfigMap) { c.edit(corp, other) })
			stream.WaitClosed()
			s.AssertNoLogin(alice, h.key)
			s.assertEnded(h.key, c.cause)
			bystander.AssertAlive()
			if other.Requests(testbed.TokenPath) > 0 {
				t.Error("a refresh token followed the edit")
			}
		})
	}
}

func TestAnEditOfGroupsAppliesAtOnceAndAMistakeOnlySuspends(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	h := s.signIn(testbed.Person("alice", "dba"))
	stream := s.reachDB(h.Client)
	s.apply(s.corp("groups", `claims.groups.map(g, "corp-" + g)`))
	stream.WaitClosed()
	s.Stdout.WaitFor(`"event":"sign-in-groups"`, `"groups":["corp-dba"]`, "the groups were: dba")

	s.apply(s.corp())
	stream = s.Login(alice, h.key).Open(s.db.Addr)
	s.apply(s.corp("require", "claims.email.("))
	stream.WaitClosed()
	assertContains(t, s.Login("me", h.key).AssertRefused(s.db.Addr), "suspended while the issuer corp is invalid")
	s.apply(s.corp())
	s.Login(alice, h.key).Open(s.db.Addr).AssertAlive()
}

func TestASignInThatIsNotConfirmedLapsesAfterTheGrace(t *testing.T) {
	t.Parallel()
	for name, intercept := range map[string]testbed.Intercept{
		"unavailable":    answer(http.StatusServiceUnavailable, testbed.Claims{"error": "temporarily_unavailable"}),
		"invalid_client": answer(http.StatusBadRequest, testbed.Claims{"error": "invalid_client"}),
		"hangs":          hang,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t).start("--sign-in-refresh", "1s", "--sign-in-grace", "5s")
			h := s.signIn(testbed.Person("alice", "dba"))
			stream := s.reachDB(h.Client)
			s.provider.Intercept(testbed.TokenPath, intercept)
			stream.WaitClosed()
			s.assertEnded(h.key, "the provider has not confirmed the sign-in")
		})
	}
}

// without leaves fields out of the provider's answer.
func without(t *testing.T, fields ...string) testbed.Intercept {
	return func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
		recorder := httptest.NewRecorder()
		normal.ServeHTTP(recorder, request)
		var body testbed.Claims
		if err := json.Unmarshal(recorder.Body.Bytes(), &body); err != nil {
			t.Error(err)
		}
		maps.DeleteFunc(body, func(name string, _ any) bool { return slices.Contains(fields, name) })
		testbed.WriteJSON(w, recorder.Code, body)
	}
}

func TestOnlyRefreshesOrRefreshFalseKeepASignInPastTheGrace(t *testing.T) {
	t.Parallel()
	s, unchecked := newSite(t), testbed.StartProvider(t)
	s.apply(with(unchecked.ForPeople("unchecked"), "refresh", "false"))
	s.start("--sign-in-refresh", "1s", "--sign-in-grace", "8s")
	refreshed, trusted := s.signIn(testbed.Person("bob", "dba")), s.guest()
	trusted.SignIn(unchecked, "unchecked", testbed.Person("carol", "dba"))
	streams := []*testbed.Stream{s.reachDB(refreshed.Client), s.reachDB(trusted.Client)}

	noRefreshToken := without(t, "refresh_token")
	s.provider.Intercept(testbed.TokenPath, func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
		if request.Form.Has("code") {
			noRefreshToken(w, request, normal)
		} else {
			normal.ServeHTTP(w, request)
		}
	})
	h := s.signIn(testbed.Person("alice", "dba"))
	s.WaitLog("the provider gave no refresh token", "corp", "prompt=consent")
	s.reachDB(h.Client).WaitClosed()
	s.assertEnded(h.key, "the session ended")

	for _, stream := range streams {
		stream.AssertAlive()
	}
	if got := unchecked.Requests(testbed.TokenPath); got != 1 {
		t.Errorf("with refresh: false, the provider got %d requests for tokens", got)
	}
}

func TestARefreshWithoutAnIDTokenTakesTheClaimsFromUserinfo(t *testing.T) {
	t.Parallel()
	s := newSite(t).start(refreshEachSecond...)
	stream := s.reachDB(s.signIn(testbed.Person("alice", "dba")).Client)
	s.provider.Intercept(testbed.TokenPath, without(t, "id_token"))
	awaitRefreshes(t, s.Gateway, "ok", 2)
	stream.AssertAlive()
	s.provider.SetAccount(testbed.Person("alice"))
	stream.WaitClosed()
}

func TestARefreshEndsASignInThatNoLongerHolds(t *testing.T) {
	t.Parallel()
	s := newSite(t).start(refreshEachSecond...)
	for cause, claims := range map[string]testbed.Claims{
		"now gives the name alicia@corp.example": {"email": "alicia@corp.example"},
		"has not verified the email address":     {"email_verified": false},
		"as Entra does above 200":                {"groups": nil, "hasgroups": true},
	} {
		h := s.signIn(testbed.Person("alice", "dba"))
		s.provider.SetAccount(testbed.Person("alice", "dba").With(claims))
		h.WaitEnded()
		s.assertEnded(h.key, cause)
	}
	h := s.signIn(testbed.Person("alice", "dba"))
	s.provider.Intercept(testbed.TokenPath, quoteRequest)
	h.WaitEnded()
	s.assertEnded(h.key, "refresh_token=[redacted]")

	s.provider.Intercept(testbed.TokenPath, nil)
	h = s.signIn(testbed.Person("alice", "dba"))
	s.provider.Intercept(testbed.UserinfoPath, answer(http.StatusOK, testbed.Person("alice").With(testbed.Claims{"sub": "another"})))
	h.WaitEnded()
	s.assertEnded(h.key, "another subject")
}

func TestAClientSecretGoesOnlyToTheURLAndCABesideIt(t *testing.T) {
	t.Parallel()
	const secret = "the-client-secret"
	s, other, secrets := newSite(t), testbed.StartProvider(t), testbed.NewDir(t)
	s.tokens = append(s.tokens, func() []string { return []string{secret, testbed.ClientID + ":" + secret} })
	secrets.Write("corp.client_secret", secret)
	secrets.Write("corp.url", s.provider.URL)
	secrets.Write("corp.ca", s.provider.CA)
	s.start("--client-secrets", secrets.Path)
	s.provider.Intercept(testbed.TokenPath, func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
		if _, got, _ := request.BasicAuth(); got != secret {
			t.Errorf("the provider got the secret %q", got)
		}
		normal.ServeHTTP(w, request)
	})
	s.signIn(testbed.Person("alice"))
	s.provider.Intercept(testbed.TokenPath, quoteRequest)
	h := s.guest()
	s.assertRefused(t, h, h.TrySignIn(s.provider, "corp", testbed.Person("alice")).Text, "Basic [redacted]")

	anotherCA, _, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	for key, value := range map[string]string{"url": other.URL, "ca": s.provider.CA + string(anotherCA)} {
		s.apply(s.corp(key, value))
		testbed.Eventually(t, "the secret is withheld", func() bool {
			return strings.Contains(s.guest().Browse(testbed.PortalURL+"/sign-in").Text, "corp."+key+" beside it is not the issuer's "+key)
		})
	}
	if other.Requests(testbed.TokenPath) > 0 {
		t.Error("the other provider got a request for tokens")
	}
}

func TestAListedNameIsTakenOnlyIfItsConfigMapNamesTheIssuer(t *testing.T) {
	t.Parallel()
	s, listed := newSite(t), testbed.NewKey(t)
	s.apply(with(testbed.Authorized("alice", alice, listed.Line), "issuers", "corp"))
	h := s.start().signIn(testbed.Person("alice", "dba"))
	stream := s.reachDB(h.Client)
	withListedKey := s.Login(alice, listed)
	withListedKey.AssertRefused(s.db.Addr) // the groups of a sign-in belong to its key
	job := s.guest()
	s.assertRefused(t, job, job.Run("login", s.provider.JobToken(alice)).Stderr, "does not name ci in issuers")

	s.apply(testbed.Authorized("alice", alice, listed.Line))
	stream.WaitClosed()
	s.assertEnded(h.key, "does not name corp in issuers")
	withListedKey.MustRun("whoami", "")
}

func TestRestrictionsAndRemovedGrantsCutASignedInUser(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t).start()
	job := s.guest()
	job.MustRun("login", s.provider.JobToken("deploy"))
	h := s.signIn(testbed.Person("alice", "dba", "Contractors"))
	bystander := s.reachDB(job.Client)
	for _, c := range []struct {
		restriction *corev1.ConfigMap
		refusesKey  bool
	}{
		{testbed.Allows("stop", "%s: {locked: true}", alice), true},
		{testbed.Allows("stop", "Alice@Corp.Example: {locked: true}"), true},
		{testbed.Allows("stop", "group:contractors: {locked: true}"), true},
		{testbed.Allows("stop", "group:DBA: {locked: true}"), true},
		{testbed.ConfigMap("stop", "authorized", map[string]string{"revoked_keys": h.key.Line}), true},
		{testbed.Allows("stop", "ALICE@corp.example: {deny: [%s]}", s.db.Addr), false},
		{testbed.Allows("stop", "group:CONTRACTORS: {deny: [%s]}", s.db.Addr), false},
	} {
		t.Log(c.restriction.Data)
		client := s.Login(alice, h.key)
		stream := client.Open(s.db.Addr)
		s.apply(c.restriction)
		stream.WaitClosed()
		if c.refusesKey {
			s.AssertNoLogin(alice, h.key)
			s.AssertNoLogin("me", h.key)
		} else {
			client.AssertRefused(s.db.Addr)
		}
		s.ns.Delete(t, "stop")
	}

	stream := s.Login(alice, h.key).Open(s.db.Addr)
	s.ns.Delete(t, "dba")
	stream.WaitClosed()

	client := s.Login(alice, h.key)
	s.apply(testbed.Allows("stop", "ALICE@corp.example: {locked: true}"))
	client.WaitEnded()
	fresh := s.guest()
	s.assertRefused(t, fresh, fresh.TrySignIn(s.provider, "corp", testbed.Person("alice")).Text, "locked")
	bystander.AssertAlive()
}
