package connect

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A signInSite also has the issuers corp and ci. The group dba and the job deploy may dial db.
type signInSite struct {
	*site

	provider *testbed.Provider
	redirect string // the local address to which the provider sends the browser
	opened   string // a file to which the browser adds each URL that it is given
}

func newSignInSite(t *testing.T) *signInSite {
	t.Helper()
	s := &signInSite{
		site: newSite(t), provider: testbed.StartProvider(t), redirect: testbed.FreeAddr(t), opened: testbed.TempFile(t, "opened", ""),
	}
	corp := s.provider.ForPeople("corp")
	corp.Data["redirect_port"] = testbed.Port(s.redirect)
	s.dir.Apply(corp, s.provider.ForJobs("ci"), testbed.Allows("db", "{group:dba: {dial: [%[1]q]}, deploy: {dial: [%[1]q]}}", s.db.Addr))
	s.start().trust(s.SSHAddr)
	return s
}

// connect starts the client with a browser that only notes its URL.
func (s *signInSite) connect(args ...string) *testbed.Process {
	s.t.Helper()
	cmd := testbed.ConnectCommand(s.t, args...)
	cmd.Env = append(cmd.Env, "BROWSER="+testbed.RepoPath("test", "connect", "testdata", "browser"), "OPENED="+s.opened)
	return testbed.Start(s.t, cmd)
}

// signIn waits until the browser has been opened count times, and then does what a person does in it.
func (s *signInSite) signIn(count int) {
	s.t.Helper()
	url := "http://localhost:" + testbed.Port(s.redirect)
	testbed.Eventually(s.t, "the browser is opened", func() bool { return testbed.ReadFile(s.t, s.opened) == strings.Repeat(url+"\n", count) })
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	browser := &http.Client{Timeout: testbed.Patience, CheckRedirect: stay}
	get := func(url string) (location string) {
		response, err := testbed.Request(browser, http.MethodGet, url)
		must(s.t, err)
		defer response.Body.Close()
		if response.StatusCode >= http.StatusBadRequest {
			s.t.Fatalf("%s: %s", url, response.Status)
		}
		return response.Header.Get("Location")
	}
	get(url)
	get(s.provider.Authorize(get(url+"/sign-in?issuer=corp"), testbed.Person("ann", "dba")))
}

func TestAPersonWithoutAKeySignsInAndDoesSoAgainWhenThatEnds(t *testing.T) {
	s := newSignInSite(t)
	client := s.connect(s.SSHAddr)
	own := filepath.Join(testbed.Home(t), ".config", "postern", "id_ed25519")
	client.Stderr.WaitFor("you had no SSH key", own)
	s.signIn(1)
	client.Stderr.WaitFor("connected to", "as ann@corp.example")
	local := testbed.ForwardedAddr(client.Stdout, s.db.Addr)
	cut := echoing(t, local)

	s.Login("me", testbed.LoadKey(t, own)).MustRun("logout", "")
	assertReset(t, cut)
	client.Stderr.WaitFor("your sign-in as ann@corp.example has ended")
	waiting := open(t, local)
	s.signIn(2)
	waiting.AssertAlive()
	testbed.Retry(t, "the redirect port is free", func() (net.Listener, error) { // connecting to it would keep it open
		return new(net.ListenConfig).Listen(t.Context(), "tcp", s.redirect)
	}).Close()

	// The next run finds the same key, and needs no browser.
	s.assertLogsIn("ann@corp.example", nil, s.SSHAddr)
}

func TestUnderHerOwnNameAPersonSignsInAgainOnceThePortIsFree(t *testing.T) {
	s := newSignInSite(t)
	key := testbed.NewKey(t)
	first := s.connect(s.SSHAddr, "-i", key.Path, "--", "true")
	s.signIn(1)
	first.Wait()
	s.Login("me", key).MustRun("logout", "")

	holder := testbed.Listen(t, s.redirect)
	client := s.connect("ann@corp.example@"+s.SSHAddr, "-i", testbed.NewKey(t).Path, "-i", key.Path, s.forward)
	client.Stderr.WaitFor("waiting for port "+testbed.Port(s.redirect), "close the program")
	holder.Close()
	s.signIn(2)
	client.Stderr.WaitFor("connected to")
	echoing(t, s.local)
	s.Login("ann@corp.example", key)
}

func TestAJobSignsInAndPresentsEachNewToken(t *testing.T) {
	s := newSignInSite(t)
	file := testbed.TempFile(t, "token", "not a token")
	assertFails(t, testbed.ConnectCommand(t, s.SSHAddr, "--token-file", file), "refused the token in "+file)

	must(t, os.WriteFile(file, []byte("\ufeff"+s.provider.JobToken("deploy")+"\r\n"), 0o600))
	s.assertLogsIn("deploy", nil, s.SSHAddr, "--token-file", file)
	client := s.connect(s.SSHAddr, "--token-file", file) // the same token, from the same key
	kept := echoing(t, testbed.ForwardedAddr(client.Stdout, s.db.Addr))

	renewed := s.provider.Mint(testbed.Claims{"sub": "deploy", "aud": testbed.JobAudience, "groups": []string{"late"}})
	late := testbed.StartBackend(t).Addr
	s.dir.Apply(testbed.Allows("late", "group:late: {dial: [%q]}", late))
	must(t, os.Rename(testbed.TempFile(t, "token", renewed), file))
	echoing(t, testbed.ForwardedAddr(client.Stderr, late))
	kept.AssertAlive()
	if opened := testbed.ReadFile(t, s.opened); opened != "" {
		t.Errorf("a job opened the browser at %s", opened)
	}
}

func TestAnotherGatewayIsNoGuest(t *testing.T) {
	s := newSignInSite(t)
	rule := testbed.Rules("rule", `[{bind: [%q], proxy: [%q, "ssh://me@%s?host_key=%s"]}]`,
		s.local, s.db.Addr, s.SSHAddr, s.hostKey.Fingerprint)
	testbed.StartGateway(t, "--dir", testbed.NewDir(t, rule).Path).WaitLog("has not authorized this gateway's key")
}
