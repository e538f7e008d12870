package signin

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// ssh runs a command with stock ssh.
func (s *site) ssh(user string, key testbed.Key, input string, command ...string) testbed.Result {
	s.t.Helper()
	cmd := s.SSH(user, key, append([]string{"-o", "LogLevel=ERROR", "--"}, command...)...)
	cmd.Stdin = strings.NewReader(input)
	p := testbed.Run(s.t, cmd)
	return testbed.Result{Status: p.Wait(), Stdout: p.Stdout.String(), Stderr: p.Stderr.String()}
}

func assertResult(t *testing.T, got testbed.Result, status int, parts ...string) {
	t.Helper()
	if got.Status != status {
		t.Errorf("got %+v, want status %d", got, status)
	}
	if status == 0 {
		assertContains(t, got.Stdout, parts...)
	} else {
		assertContains(t, got.Stderr, parts...)
	}
}

// serviceAccountToken returns a new token of the ServiceAccount deploy.
func (s *site) serviceAccountToken(audiences ...string) string {
	s.t.Helper()
	s.ns.ServiceAccount(s.t, "deploy")
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
	accounts := s.ns.Cluster.Client.CoreV1().ServiceAccounts(s.ns.Name)
	request, err := accounts.CreateToken(s.t.Context(), "deploy", request, metav1.CreateOptions{})
	must(s.t, err)
	s.tokens = append(s.tokens, func() []string { return []string{request.Status.Token} })
	return request.Status.Token
}

func TestAJobSignsInWithAServiceAccountToken(t *testing.T) {
	t.Parallel()
	s, key, other := newClusterSite(t), testbed.NewKey(t), testbed.NewKey(t)
	s.apply(testbed.ConfigMap("cluster", "issuer", map[string]string{
		"url": "https://kubernetes.default.svc", "audience": "postern",
		"require": fmt.Sprintf(`claims["kubernetes.io"]["namespace"] == %q`, s.ns.Name), "user": `claims["kubernetes.io"].serviceaccount.name`,
	}))
	s.provider.Intercept(testbed.DiscoveryPath, func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
		if request.Header.Get("Authorization") != "" {
			t.Error("the gateway's own token went to another issuer")
		}
		normal.ServeHTTP(w, request)
	})
	s.start()
	assertResult(t, s.ssh("me", key, s.serviceAccountToken(), "login"), 1, "audience")

	token := s.serviceAccountToken("postern", strings.Repeat("long", 256)) // an ssh prompt takes 1,023 bytes
	assertResult(t, s.ssh("me", key, token+"\n", "login"), 0, "Signed in as deploy", "deploy@127.0.0.1")
	job := s.Login("deploy", key)
	stream := s.reachDB(job)
	job.AssertRefused(testbed.PortalTarget)
	assertResult(t, s.ssh("me", key, "", "whoami"), 0, "deploy", "cluster", "system:serviceaccount:"+s.ns.Name+":deploy", key.Fingerprint)

	t.Log("the token belongs to the first key")
	assertResult(t, s.ssh("me", key, token, "login"), 0, "Signed in as deploy")
	assertResult(t, s.ssh("me", other, token, "login"), 1, "already used by another key")

	t.Log("a new token renews the sign-in")
	first := whoami(t, job).Until
	testbed.Eventually(t, "the sign-in lasts longer", func() bool {
		job.MustRun("login", s.serviceAccountToken("postern"))
		return whoami(t, job).Until.After(first)
	})
	stream.AssertAlive()

	t.Log("logout ends the sign-in, but not the first key's hold on the token")
	assertResult(t, s.ssh("deploy", key, "", "logout"), 0, "Logged deploy out.")
	stream.WaitClosed()
	s.assertEnded(key, "the user logged out")
	s.Restart()
	assertResult(t, s.ssh("me", other, token, "login"), 1, "already used by another key")
	s.Stdout.WaitFor(`"event":"sign-in-refused"`, other.Fingerprint, "already used by another key")
	assertResult(t, s.ssh("me", key, token, "login"), 0, "Signed in as deploy")
}

func TestOnlyOneOfSeveralKeysThatRaceAtTwoReplicasGetsAToken(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t).start()
	replicas := []*testbed.Gateway{s.Gateway, s.addReplica()}
	for range 5 {
		token := s.provider.JobToken("deploy")
		var clients []*testbed.Client
		for i := range 6 {
			clients = append(clients, replicas[i%2].Login("me", testbed.NewKey(t)))
		}
		var winners atomic.Int32
		var racing sync.WaitGroup
		for _, client := range clients {
			racing.Go(func() {
				if result, err := client.TryRun("login", token); err == nil && result.Status == 0 {
					winners.Add(1)
				} else if !strings.Contains(result.Stderr, "already used by another key") {
					t.Errorf("got %+v, %v", result, err)
				}
			})
		}
		racing.Wait()
		if winners.Load() != 1 {
			t.Fatalf("%d keys were signed in with one token", winners.Load())
		}
	}
}

func TestTheBuiltInCommands(t *testing.T) {
	t.Parallel()
	s, key, listed := newSite(t), testbed.NewKey(t), testbed.NewKey(t)
	s.apply(with(testbed.Authorized("bob", "bob", listed.Line), "groups", "dba"))
	s.start()
	token := s.provider.Mint(testbed.Claims{"sub": "deploy", "aud": testbed.JobAudience, "groups": []string{"ci", "SRE Team\x1b[2J"}})

	assertResult(t, s.ssh("me", key, "", "help"), 0, "whoami", "login", "logout", "-o json")
	assertResult(t, s.ssh("me", key, "", "help", "-o", "json"), 0, `{"help":"`)
	assertResult(t, s.ssh("me", key, "", "whoami"), 1, "you are not signed in")
	assertResult(t, s.ssh("me", key, "", "logout"), 1, "you are not signed in")
	assertResult(t, s.ssh("me", key, "", "login"), 1, "no token was given", "login < TOKEN", "-L 8400:postern:80")
	assertResult(t, s.ssh("me", key, "", "login", token), 1, "a token goes on standard input")
	assertResult(t, s.ssh("me", key, "", "id"), 1, "runs no commands", "run help")

	id := decodeIdentity(t, s.ssh("me", key, token, "login", "-o", "json").Stdout)
	if id.User != "deploy" || id.Key != key.Fingerprint || !id.SignedIn || id.Issuer != "ci" || id.Subject != "deploy" ||
		!slices.Equal(id.Groups, []string{"ci"}) || len(id.IgnoredGroups) != 1 || time.Until(id.Until).Round(time.Hour) != time.Hour {
		t.Errorf("login printed %+v", id)
	}
	assertResult(t, s.ssh("deploy", key, "", "whoami"), 0, `SRE Team\x1b[2J`, "cannot be written in allows")
	if id := decodeIdentity(t, s.ssh("me", key, "", "logout", "-o", "json").Stdout); id.User != "deploy" || id.SignedIn {
		t.Errorf("logout printed %+v", id)
	}

	if id := whoami(t, s.Login("bob", listed)); id.User != "bob" || id.SignedIn || !slices.Equal(id.Groups, []string{"dba"}) {
		t.Errorf("whoami printed %+v for a listed key", id)
	}
	assertResult(t, s.ssh("bob", listed, "", "logout"), 1, "not signed in")
}

// Each of these commands ends the connection that it runs on.
func TestLogoutAndAChangeOfUserAlwaysDeliverTheirResult(t *testing.T) {
	t.Parallel()
	s, key := newClusterSite(t).start(), testbed.NewKey(t)
	const rounds = 10
	for range rounds {
		assertResult(t, s.ssh("me", key, s.provider.JobToken("build"), "login"), 0, "Signed in as build")
		assertResult(t, s.ssh("me", key, s.provider.JobToken("deploy"), "login"), 0, "Signed in as deploy")
		assertResult(t, s.ssh("me", key, "", "logout"), 0, "Logged deploy out.")
	}
	testbed.Eventually(t, "each sign-in is audited", func() bool { return len(s.Stdout.Lines(`"event":"sign-in"`)) == 2*rounds })
}

func TestABadTokenSignsNobodyIn(t *testing.T) {
	t.Parallel()
	s, stranger := newSite(t), testbed.StartProvider(t)
	s.apply(with(s.provider.ForJobs("ci"), "require", `claims.owner == "corp"`), testbed.Authorized("bob", "bob", testbed.NewKey(t).Line))
	s.start()
	good := testbed.Claims{"iss": s.provider.URL, "sub": "deploy", "aud": testbed.JobAudience, "owner": "corp"}
	mint := func(name string, value any) string {
		claims := maps.Clone(good)
		claims[name] = value
		return s.provider.Mint(claims)
	}
	parts := strings.Split(s.provider.Mint(good), ".")
	withHeader := func(header, signature string) string {
		return base64.RawURLEncoding.EncodeToString([]byte(header)) + "." + parts[1] + "." + signature
	}
	for _, c := range []struct{ name, token, cause string }{
		{"expired", mint("exp", time.Now().Add(-time.Minute).Unix()), "the token expired at"},
		{"without expiry", mint("exp", nil), "the token expired at"},
		{"not yet valid", mint("nbf", time.Now().Add(time.Hour).Unix()), "before the nbf"},
		{"unsigned", withHeader(`{"alg":"none"}`, ""), "not a JWT that is signed"},
		{"signed with a shared secret", withHeader(`{"alg":"HS256"}`, parts[2]), "not a JWT that is signed"},
		{"signed by another", stranger.Mint(good), "failed to verify signature"},
		{"not a token", "hello\x1b[2J", "not a JWT"},
		{"too large", mint("padding", strings.Repeat("x", 13<<10)), "larger than 16384 bytes"},
		{"far too large", strings.Repeat("x", 40<<10), "larger than 16384 bytes"},
		{"another issuer", stranger.JobToken("deploy"), "not the url of a valid issuer"},
		{"another audience", mint("aud", "vault"), `the audience "vault"`},
		{"a person's", mint("aud", []string{testbed.JobAudience, testbed.ClientID}), "is a person's"},
		{"no subject", mint("sub", nil), "no subject"},
		{"fails require", mint("owner", "other"), "do not meet require"},
		{"lacks a required claim", mint("owner", nil), "do not meet require"},
		{"an unusable name", mint("sub", "two words\n"), "unusable name"},
		{"a group's name", mint("sub", "group:dba"), "unusable name"},
		{"a link's name", mint("sub", "Link-east"), "reserved"},
		{"me", mint("sub", "me"), "reserved"},
		{"a listed name", mint("sub", "Bob"), "is listed in bob"},
	} {
		t.Log(c.name)
		h := s.guest()
		result, err := h.TryRun("login", c.token)
		if err != nil || result.Status != 1 {
			t.Errorf("%s: got %+v, %v", c.name, result, err)
			continue
		}
		s.assertRefused(t, h, result.Stderr, c.cause)
	}
	if stranger.Requests() != 0 {
		t.Error("the gateway asked a provider that no issuer names")
	}
	s.guest().MustRun("login", s.provider.Mint(good))
}

func TestAProvidersNewSigningKeyIsTakenUp(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	s.guest().MustRun("login", s.provider.JobToken("deploy"))
	old := s.provider.JobToken("deploy")
	s.provider.RotateKey()
	token := s.provider.JobToken("deploy")
	key := testbed.NewKey(t)
	testbed.Eventually(t, "the new key works", func() bool {
		client := s.Login("me", key)
		defer client.Close()
		return client.Run("login", token).Status == 0
	})
	assertResult(t, s.guest().Run("login", old), 1, "failed to verify signature")
}

func TestAUsersSignInsAreBounded(t *testing.T) {
	t.Parallel()
	s := newSite(t).start("--max-sign-ins-per-user", "2")
	first := s.signIn(testbed.Person("alice"))
	s.signIn(testbed.Person("alice"))
	h := s.guest()
	s.assertRefused(t, h, h.TrySignIn(s.provider, "corp", testbed.Person("alice")).Text, "at the limit of sign-ins")
	s.signIn(testbed.Person("bob"))
	first.SignIn(s.provider, "corp", testbed.Person("alice"))
	first.MustRun("logout", "")
	h.SignIn(s.provider, "corp", testbed.Person("alice"))
}
