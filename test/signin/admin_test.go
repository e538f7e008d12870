package signin

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// admin runs a command against the site, expects an exit status, and returns all that it printed.
func (s *site) admin(status int, args ...string) string {
	s.t.Helper()
	p := s.runAdmin(args...)
	if got := p.Wait(); got != status {
		s.t.Fatalf("%s exited with %d, want %d", args, got, status)
	}
	return p.Stdout.String() + p.Stderr.String()
}

func (s *site) runAdmin(args ...string) *testbed.Process {
	s.t.Helper()
	if s.dir != nil {
		return testbed.Run(s.t, testbed.Postern(s.t, append(args, "--dir", s.dir.Path)...))
	}
	return testbed.Run(s.t, testbed.Postern(s.t, append(args, "--kubeconfig", s.ns.Cluster.Admin.Kubeconfig(s.t), "-n", s.ns.Name)...))
}

func assertMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("%s does not match:\n%s", pattern, text)
		}
	}
}

func TestTheAdminSeesSignInsWithTheirIssuerAndGroups(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	var replicas []*testbed.Gateway
	for range 2 {
		pod := s.installation.NewPod(t)
		s.installation.ServeExec(t, pod, "postern")
		replicas = append(replicas, s.installation.Start(t, pod))
	}
	s.Gateway = replicas[0]
	assertContains(t, s.admin(0, "sign-ins"), "nobody is signed in")
	h := s.signIn(testbed.Person("alice", "dba", "dev").With(testbed.Claims{"sub": "id\x1b[2J"}))
	s.reachDB(testbed.Retry(t, "the other replica admits", func() (*testbed.Client, error) { return replicas[1].TryLogin(alice, h.key) }))

	assertMatches(t, s.admin(0, "sign-ins", "ALICE@corp.example"),
		`^alice@corp.example +dba,dev +corp +id\\\w+\[2J +`+regexp.QuoteMeta(h.key.Fingerprint)+` +\S+Z +\S+Z +active$`)
	var listed []identity
	must(t, json.Unmarshal([]byte(s.admin(0, "sign-ins", "-o", "json")), &listed))
	own := whoami(t, h.Client)
	if len(listed) != 1 || listed[0].Key != own.Key || !slices.Equal(listed[0].Groups, own.Groups) ||
		listed[0].Until.Sub(own.Until).Abs() >= time.Second {
		t.Errorf("the admin sees %+v, and the user %+v", listed, own)
	}

	assertContains(t, s.admin(0, "can-i", alice, s.db.Addr), "to group:dba, until ", "signed in with corp; groups: dba,dev")
	assertContains(t, s.admin(1, "can-i", "bob@corp.example", s.db.Addr), "is not signed in", "if bob@corp.example signs in with group:dba")
	assertContains(t, s.admin(0, "can-i", "bob@corp.example", s.db.Addr, "--groups", "dba"), "supposing a sign-in")
	assertMatches(t, s.admin(0, "who-can", s.db.Addr), `^alice@corp.example +yes +corp +dba,dev +dba `,
		`^deploy +maybe .*whoever signs in under this name$`, `^\* +maybe .*whoever signs in with group:dba$`)
	assertMatches(t, s.admin(0, "who", alice), `^alice@corp.example +stream .* corp +dba,dev +\w+-\d+$`)
	assertMatches(t, s.admin(0, "who", alice, "-o", "json"), `"issuer": "corp"`, `"groups": \[\s+"dba"`, `"replica": "`)

	for _, args := range [][]string{{"grant", "bob@corp.example", "web:80"}, {"grant", "group:ops", "web:80"}, {"lock", "group:dev"}} {
		if printed := s.admin(0, args...); strings.Contains(printed, "warning") {
			t.Errorf("%s printed:\n%s", args, printed)
		}
	}
	assertContains(t, s.admin(0, "sign-ins"), "group:dev is locked by")
}

func TestStatusSaysWhyAnIssuerDoesNotLoad(t *testing.T) {
	t.Parallel()
	s, _ := startPair(t)
	s.signIn(testbed.Person("alice"))
	broken := testbed.StartProvider(t)
	broken.Intercept("/.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.WriteHeader(http.StatusTeapot)
	})
	s.apply(broken.ForPeople("other"))
	want := regexp.MustCompile(`(corp +1 +\S+ +Loaded\n){2}(other +0 +\S+ +Failing .*418.*\n){2}`)
	var printed string
	testbed.Eventually(t, "both replicas report both issuers", func() bool {
		printed = s.admin(0, "status")
		return want.MatchString(printed)
	})
	assertContains(t, printed, "corp can give the same names")
}

func TestRevokeReturnsOnceTheSignInsHaveEndedAtEveryReplica(t *testing.T) {
	t.Parallel()
	s, follower := startPair(t)
	first, second := s.signIn(testbed.Person("alice", "dba")), s.signIn(testbed.Person("alice", "dba"))
	bystander := s.reachDB(s.signIn(testbed.Person("bob", "dba")).Client)
	client := testbed.Retry(t, "the follower admits", func() (*testbed.Client, error) { return follower.TryLogin(alice, second.key) })
	streams := []*testbed.Stream{s.reachDB(first.Client), s.reachDB(client)}

	assertContains(t, s.admin(0, "revoke", alice, "--dry-run"), "# end the sign-in of "+alice, first.key.Fingerprint, second.key.Fingerprint)
	assertContains(t, s.admin(0, "revoke", alice, "--group", "dba"), "the issuer corp still puts "+alice+" in group:dba")
	streams[0].AssertAlive()

	assertContains(t, s.admin(0, "revoke", "Alice@Corp.example", "--wait"),
		"ended the sign-in of "+alice, "can sign in again", "postern lock", "enforced by every replica")
	for _, stream := range streams {
		if stream.Echo() == nil {
			t.Error("a stream is still open")
		}
	}
	follower.AssertNoLogin(alice, first.key)
	s.Stdout.WaitFor(`"event":"sign-in-ended"`, first.key.Fingerprint)
	assertContains(t, s.admin(0, "revoke", alice, "--wait"), "nothing to change", "enforced by every replica")
	bystander.AssertAlive()
	if left := s.records(); len(left) != 1 {
		t.Errorf("%d records are left, want only bob's", len(left))
	}

	s.reachDB(s.signIn(testbed.Person("alice", "dba")).Client)
	s.admin(0, "lock", alice)
	if printed := s.admin(0, "revoke", alice, "--wait"); strings.Contains(printed, "can sign in") {
		t.Errorf("for a locked user it printed:\n%s", printed)
	}
}

func TestTheCommandsReadTheSignInsOfAFolder(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	s.reachDB(s.signIn(testbed.Person("alice", "dba")).Client)
	assertContains(t, s.admin(0, "can-i", alice, s.db.Addr, "--state-dir", s.stateDir), "signed in with corp")
	assertContains(t, s.admin(0, "sign-ins", "--state-dir", s.stateDir), alice)
	assertMatches(t, s.admin(0, "who", "--state-dir", s.stateDir), `stream .* corp +dba +\w+-\d+$`)
	assertContains(t, s.admin(1, "can-i", alice, s.db.Addr), "sign-ins were not seen", "no sign-in of "+alice+" was seen")
	assertContains(t, s.admin(1, "sign-ins"), "--state-dir")
	assertMatches(t, s.admin(0, "who"), `stream .* corp +\? +\w+-\d+$`)

	check := testbed.Postern(t, "check", s.dir.Path, "--strict", "--assert", "-")
	check.Stdin = strings.NewReader(`
- {user: bob, groups: [dba], allow: ["` + s.db.Addr + `"]}
- {user: bob, groups: [], deny: ["` + s.db.Addr + `"]}`)
	testbed.MustRun(t, check)
}

func TestRevokingAKeyEndsItsSignInAndKeepsItFromSigningIn(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (s *site, read, write []string){
		"cluster": func(t *testing.T) (*site, []string, []string) {
			s, _ := startPair(t)
			return s, nil, []string{"--wait"}
		},
		"folder": func(t *testing.T) (*site, []string, []string) {
			s := newSite(t).start()
			return s, []string{"--state-dir", s.stateDir}, []string{"--state-dir", s.stateDir}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, read, write := start(t)
			leaked, other := s.signIn(testbed.Person("alice", "dba")), s.signIn(testbed.Person("alice", "dba"))
			loser, bystander := s.reachDB(leaked.Client), s.reachDB(other.Client)
			users := func() string { return s.admin(0, append([]string{"users"}, read...)...) }
			assertMatches(t, users(), `^alice@corp.example +sign-in +`+regexp.QuoteMeta(leaked.key.Fingerprint)+` +dba +corp +\S+Z +active$`)

			assertContains(t, s.admin(0, append([]string{"revoke", "--key", leaked.key.Path}, write...)...), "ended the sign-in of "+alice)
			loser.WaitClosed()
			testbed.Eventually(t, "the key cannot log in to sign in", func() bool {
				_, err := s.TryLogin("me", leaked.key)
				return err != nil
			})
			bystander.AssertAlive()
			if left := users(); strings.Contains(left, leaked.key.Fingerprint) || !strings.Contains(left, other.key.Fingerprint) {
				t.Errorf("only the other sign-in should be left:\n%s", left)
			}
		})
	}
}
