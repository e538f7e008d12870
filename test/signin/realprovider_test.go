package signin

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/util/cert"

	"github.com/postern-dev/postern/test/testbed"
)

// A realProvider is npm's oidc-provider. It requires PKCE, replaces each refresh token, and ends a sign-in that uses an old one again.
type realProvider struct {
	*testbed.Process
	t        *testing.T
	url, ca  string
	accounts *testbed.Dir
}

// useRealProvider points corp at a new realProvider.
func (s *site) useRealProvider(redirectPort string, clientSecret ...string) *realProvider {
	t := s.t
	t.Helper()
	certificates, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	addr := testbed.FreeAddr(t)
	p := &realProvider{t: t, url: "https://" + addr, ca: string(certificates), accounts: testbed.NewDir(t)}
	args := []string{
		"testdata/provider.cjs", testbed.Port(addr), testbed.TempFile(t, "cert", p.ca), testbed.TempFile(t, "key", string(key)),
		p.accounts.Path, "http://localhost:" + redirectPort + "/callback",
	}
	p.Process = testbed.Start(t, testbed.Command(testbed.Tool(t, "oidc-node"), append(args, clientSecret...)...))
	p.Stdout.WaitFor("listening")
	s.tokens = append(s.tokens, func() []string { return append(p.issued(""), clientSecret...) })
	// As the standard says, it ignores offline_access without this prompt.
	s.apply(with(testbed.PeopleIssuer("corp", p.url, p.ca), "redirect_port", redirectPort, "auth_params", "prompt=consent"))
	return p
}

// issued returns the tokens of a kind, or all for "".
func (p *realProvider) issued(kind string) (tokens []string) {
	for _, line := range p.Stdout.Lines("issued " + kind) {
		tokens = append(tokens, strings.Fields(line)[2])
	}
	return tokens
}

func (p *realProvider) setAccount(name string, groups ...string) {
	claims, err := json.Marshal(testbed.Person(name, groups...).With(testbed.Claims{"sub": name}))
	must(p.t, err)
	p.accounts.Write(name, string(claims))
}

func (p *realProvider) disable(name string) {
	must(p.t, os.Remove(filepath.Join(p.accounts.Path, name)))
}

// signIn fills in the provider's two forms, and returns the portal's last page.
func (p *realProvider) signIn(h holder, name string) testbed.Page {
	p.t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(p.ca))
	jar, err := cookiejar.New(nil)
	must(p.t, err)
	client := &http.Client{
		Jar: jar, Timeout: testbed.Patience,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
		CheckRedirect: func(next *http.Request, _ []*http.Request) error {
			if next.URL.Hostname() == "localhost" {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}
	// submit returns the URL at which the browser ends up.
	submit := func(method, page string, form url.Values) string {
		request, err := http.NewRequestWithContext(p.t.Context(), method, page, strings.NewReader(form.Encode()))
		must(p.t, err)
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		response, err := client.Do(request)
		must(p.t, err)
		defer response.Body.Close()
		if response.StatusCode >= http.StatusBadRequest {
			body, _ := io.ReadAll(response.Body) // the test fails anyway
			p.t.Fatalf("%s %s: %s\n%s", method, page, response.Status, body)
		}
		if location, err := response.Location(); err == nil {
			return location.String()
		}
		return response.Request.URL.String()
	}
	page := submit(http.MethodGet, h.BeginSignIn("corp"), nil)
	page = submit(http.MethodPost, page, url.Values{"prompt": {"login"}, "login": {name}, "password": {"any"}})
	return h.Browse(submit(http.MethodPost, page, url.Values{"prompt": {"consent"}}))
}

func (p *realProvider) signInMember(s *site, name string, groups ...string) holder {
	p.t.Helper()
	p.setAccount(name, groups...)
	h := s.guest()
	assertContains(p.t, p.signIn(h, name).Text, "Signed in", name+"@corp.example")
	return h
}

func TestChromiumSignsInThroughSSHAndTheSameProcessReachesItsTarget(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	s, key := newClusterSite(t), testbed.NewKey(t)
	port, local := testbed.Port(testbed.FreeAddr(t)), testbed.FreeAddr(t)
	s.useRealProvider(port).setAccount("alice", "dba")
	s.start()

	client := testbed.Start(t, s.SSH("me", key, "-L", port+":postern:80", "-L", local+":"+s.db.Addr))
	client.Stdout.WaitFor("open http://localhost:" + port)
	testbed.Dial(t, local).WaitClosed()
	client.Stderr.WaitFor("open failed", "you are not signed in")

	page := browser.open("alice", "http://localhost:"+port)
	page.checkLooks("guest")
	page.do("follow", "a[href^='/sign-in']")
	page.fill("input[name=login]", "alice")
	page.fill("input[name=password]", "any")
	page.do("follow", "button[type=submit]")
	page.do("follow", "button[type=submit]") // consent
	assertContains(t, page.text("#identity"), "Signed in with corp until", alice, "dba", key.Fingerprint)
	page.waitText("#targets", s.db.Addr)
	page.assert("location.href", "http://localhost:"+port+"/")

	echoing(t, local)
	client.Stdout.WaitFor(s.db.Addr) // the terminal now shows what alice may reach
}

func TestRefreshesFollowTheAccountAtARealProvider(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	p := s.useRealProvider("8400")
	s.start(refreshEachSecond...)
	bystander := s.reachDB(p.signInMember(s, "bob", "dba").Client)
	h := p.signInMember(s, "alice", "dba")
	stream := s.reachDB(h.Client)

	t.Log("the groups are only in userinfo")
	payload, err := base64.RawURLEncoding.DecodeString(strings.Split(p.issued("id_token")[0], ".")[1])
	if err != nil || strings.Contains(string(payload), "dba") {
		t.Fatalf("the ID token is %s, %v, want it without groups", payload, err)
	}

	t.Log("refresh tokens rotate")
	awaitRefreshes(t, s.Gateway, "ok", 6)
	stream.AssertAlive()
	if tokens := slices.Compact(slices.Sorted(slices.Values(p.issued("refresh_token")))); len(tokens) < 6 || p.Stdout.Contains("refused") {
		t.Fatalf("the provider issued %d refresh tokens, and printed %q", len(tokens), p.Stdout.Lines("refused"))
	}

	t.Log("the groups change")
	p.setAccount("alice", "support")
	stream.WaitClosed()
	s.Stdout.WaitFor(`"event":"sign-in-groups"`, h.key.Fingerprint, `"groups":["support"]`, "the groups were: dba")
	p.setAccount("alice", "dba")
	stream = s.Login(alice, h.key).Open(s.db.Addr)

	t.Log("the last group is removed, and the claim with it")
	p.setAccount("alice")
	stream.WaitClosed()
	if id := whoami(t, s.Login(alice, h.key)); !id.SignedIn || id.Groups != nil {
		t.Errorf("got %+v, want a sign-in without groups", id)
	}
	p.setAccount("alice", "dba")
	stream = s.Login(alice, h.key).Open(s.db.Addr)

	t.Log("the account is disabled")
	p.disable("alice")
	stream.WaitClosed()
	s.AssertNoLogin(alice, h.key)
	s.assertEnded(h.key, "the provider refused: invalid_grant")
	bystander.AssertAlive()
}

func TestARealProviderGetsItsClientSecretAndAWrongOneEndsNoSignIn(t *testing.T) {
	t.Parallel()
	const secret = "s3cret with/odd+characters"
	s, secrets := newSite(t), testbed.NewDir(t)
	p := s.useRealProvider("8400", secret)
	secrets.Write("corp.client_secret", secret+"\n")
	secrets.Write("corp.url", p.url+"\n")
	secrets.Write("corp.ca", p.ca)
	s.start("--sign-in-refresh", "1s", "--client-secrets", secrets.Path)
	stream := s.reachDB(p.signInMember(s, "alice", "dba").Client)
	awaitRefreshes(t, s.Gateway, "ok", 1)

	secrets.Write("corp.client_secret", "wrong")
	s.WaitLog("cannot refresh a sign-in", "invalid_client")
	h := s.guest()
	s.assertRefused(t, h, p.signIn(h, "alice").Text, "invalid_client")

	secrets.Write("corp.client_secret", secret)
	awaitRefreshes(t, s.Gateway, "ok", 1)
	stream.AssertAlive()
}
