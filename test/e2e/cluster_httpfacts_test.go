package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// rosterSite adds the http-facts component to a clusterSite. Whoever is on call reaches db, and at
// first that is alice.
type rosterSite struct {
	*clusterSite
	extension *testbed.Installation
	server    *httptest.Server
	answer    atomic.Pointer[http.HandlerFunc]
}

func newRosterSite(t *testing.T) *rosterSite {
	t.Helper()
	s := &rosterSite{clusterSite: newClusterSite(t)}
	testbed.MustRun(t, s.ns.Cluster.Admin.Kubectl(t, "apply", "--kustomize",
		s.ns.Overlay(t, testbed.RepoPath("manifests", "base"), "http-facts")))
	deployment, err := s.ns.Cluster.Client.AppsV1().Deployments(s.ns.Name).Get(t.Context(), "postern-http-facts", metav1.GetOptions{})
	must(t, err)
	s.extension = &testbed.Installation{
		Namespace: s.ns, Deployment: deployment, Account: s.ns.ServiceAccount(t, deployment.Spec.Template.Spec.ServiceAccountName),
	}
	testbed.Eventually(t, "the Role has taken effect", func() bool {
		return s.extension.Account.Can(t, authorizationv1.ResourceAttributes{Namespace: s.ns.Name, Resource: "configmaps", Verb: "list"})
	})

	s.serve(onCall("alice"))
	s.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*s.answer.Load())(w, r) }))
	t.Cleanup(s.server.Close)
	s.setPolicy("valid_for", "1m")
	s.start(s.aliceKeys(), testbed.Allows("oncall-db", "alice: &oncall {dial: [%s], when: user in facts.oncall.users}\nbob: *oncall",
		s.db.Addr))
	return s
}

func onCall(user string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"shifts": [{"login": "`+user+`"}]}`)
	}
}

func (s *rosterSite) serve(answer http.HandlerFunc) { s.answer.Store(&answer) }

func (s *rosterSite) setPolicy(key, value string) {
	data := map[string]string{
		"url": s.server.URL + "/?key=hush", "facts": `{"users": body.shifts.map(s, s.login)}`, "interval": "1s", "valid_for": "1m",
	}
	data[key] = value
	s.apply(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "oncall", Labels: map[string]string{"postern.dev/extension": "http-facts"}}, Data: data,
	})
}

func (s *rosterSite) startExtension(args ...string) *testbed.Process {
	return testbed.Start(s.t, s.extension.Command(s.t, s.extension.NewPod(s.t), args...))
}

func (s *rosterSite) waitStatus(parts ...string) {
	s.t.Helper()
	kubeconfig := s.ns.Cluster.Admin.Kubeconfig(s.t)
	testbed.Eventually(s.t, "status shows "+strings.Join(parts, " ... "), func() bool {
		status := testbed.Run(s.t, testbed.Postern(s.t, "status", "--kubeconfig", kubeconfig, "-n", s.ns.Name))
		return status.Stdout.Contains(append(parts, "facts-oncall")...)
	})
}

func TestARosterChangeCutsTheRemovedUserAndAdmitsTheAddedOne(t *testing.T) {
	t.Parallel()
	s := newRosterSite(t)
	s.startExtension()
	alice := s.connectAlice()
	s.bob.AssertRefused(s.db.Addr)

	s.serve(onCall("bob"))
	alice.waitCut()
	s.assertReaches(s.bob, s.db)
	s.gateway.Stdout.WaitFor(`"event":"cut"`, `"change":"facts-oncall"`, "the condition in oncall-db is false")
	s.assertBystanderUndisturbed()
}

func TestADeadExtensionsFactsGoStaleAndItsPolicyCanBeDeleted(t *testing.T) {
	t.Parallel()
	s := newRosterSite(t)
	extension := s.startExtension()
	alice := s.connectAlice()
	before := s.validUntil()
	s.setPolicy("valid_for", "3s")
	testbed.Eventually(t, "the facts are short-lived", func() bool { return s.validUntil() < before })

	extension.Kill()
	s.ns.Delete(t, "oncall")
	if _, err := s.ns.ConfigMaps().Get(t.Context(), "oncall", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("the policy lingers: %v", err)
	}
	alice.waitCut()
	s.gateway.Stdout.WaitFor(`"event":"cut"`, "facts.oncall, which went stale at")
	assertMentions(t, alice.login.AssertRefused(s.db.Addr), "went stale")
	s.waitStatus("went stale at " + s.validUntil())
	s.assertBystanderUndisturbed()
}

func (s *rosterSite) validUntil() string {
	cm, err := s.ns.ConfigMaps().Get(s.t.Context(), "facts-oncall", metav1.GetOptions{})
	must(s.t, err)
	return cm.Data["valid_until"]
}

func TestTheExtensionsPermissionsCannotGrantAccess(t *testing.T) {
	t.Parallel()
	s, key := newRosterSite(t), testbed.NewKey(t)
	configMaps := s.extension.Account.Client(t).CoreV1().ConfigMaps(s.ns.Name)
	for _, relabelled := range []*corev1.ConfigMap{
		testbed.Authorized("facts-oncall", "bob", key.Line),
		testbed.Allows("facts-oncall", "bob: {dial: [%s]}", s.db.Addr),
	} {
		_, err := configMaps.Update(t.Context(), relabelled, metav1.UpdateOptions{})
		must(t, err)
		s.settle()
		s.gateway.AssertNoLogin("bob", key)
		s.bob.AssertRefused(s.db.Addr)
	}
	s.gateway.WaitLog("facts-oncall", "reserved for facts")

	results := map[string]error{"delete": configMaps.Delete(t.Context(), "bob-keys", metav1.DeleteOptions{})}
	_, results["update"] = configMaps.Update(t.Context(), testbed.Authorized("bob-keys", "bob", key.Line), metav1.UpdateOptions{})
	_, results["create"] = configMaps.Create(t.Context(), testbed.ConfigMap("facts-other", "facts", nil), metav1.CreateOptions{})
	for verb, err := range results {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: got %v, want it forbidden", verb, err)
		}
	}
}

func TestAFailingPollIsExplainedAndKeepsTheLastRoster(t *testing.T) {
	t.Parallel()
	s := newRosterSite(t)
	s.setPolicy("timeout", "1s")
	extension := s.startExtension("--max-response", "1Ki")
	alice := s.connectAlice()
	for cause, answer := range map[string]http.HandlerFunc{
		"answered 503":           func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"no answer within 1s":    func(w http.ResponseWriter, r *http.Request) { w.(http.Flusher).Flush(); <-r.Context().Done() },
		"longer than 1024 bytes": onCall(strings.Repeat("a", 1024)),
		"is not JSON":            onCall(`"`),
		"no such key: shifts":    func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "\ufeff{}") },
	} {
		s.serve(answer)
		s.waitStatus("the extension says", cause)
		alice.stream.AssertAlive()
	}
	if extension.Stderr.Contains("hush") {
		t.Error("the log shows the URL's query")
	}

	s.setPolicy("facts", "body.")
	alice.waitCut()
	s.waitStatus("facts: column 6")
}

func TestTheTokenGoesOnlyToItsOrigin(t *testing.T) {
	t.Parallel()
	s, token := newRosterSite(t), testbed.TempFile(t, "token", "first\n")
	var leaked atomic.Bool
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		leaked.CompareAndSwap(false, r.Header.Get("Authorization") != "")
		onCall("alice")(w, r)
	}))
	t.Cleanup(other.Close)
	s.serve(func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get("Authorization") {
		case "Bearer first":
			onCall("bob")(w, r)
		case "Bearer second":
			http.Redirect(w, r, other.URL, http.StatusFound)
		}
	})
	s.startExtension("--token-file", token, "--token-origin", s.server.URL)
	s.bob.Open(s.db.Addr)

	must(t, os.WriteFile(token, []byte("second"), 0o600))
	s.waitStatus("answered 302")
	s.setPolicy("url", other.URL)
	if s.connectAlice(); leaked.Load() {
		t.Error("another origin got the token")
	}
}
