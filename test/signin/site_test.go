package signin

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/test/testbed"
)

const alice = "alice@corp.example"

var refreshEachSecond = []string{"--sign-in-refresh", "1s"}

// A site is a gateway with two issuers at one provider: corp for people, and ci for jobs. The group dba and the job deploy may reach db.
// When the test ends, none of the provider's tokens may be in a log or a record.
type site struct {
	*testbed.Gateway // the first that was started

	t        *testing.T
	provider *testbed.Provider
	db       *testbed.Backend
	tokens   []func() []string

	// A site has either a folder or a namespace.
	dir          *testbed.Dir
	stateDir     string
	ns           *testbed.Namespace
	installation *testbed.Installation
}

func newSite(t *testing.T) *site {
	t.Helper()
	return (&site{t: t, dir: testbed.NewDir(t), stateDir: t.TempDir()}).configure()
}

func newClusterSite(t *testing.T) *site {
	t.Helper()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	return (&site{t: t, ns: ns, installation: ns.Install(t)}).configure()
}

func (s *site) configure() *site {
	s.provider, s.db = testbed.StartProvider(s.t), testbed.StartBackend(s.t)
	s.tokens = append(s.tokens, s.provider.Issued)
	s.apply(s.corp(), s.provider.ForJobs("ci"),
		testbed.Allows("dba", "group:dba: {dial: [%s]}", s.db.Addr), testbed.Allows("deploy", "deploy: {dial: [%s]}", s.db.Addr))
	return s
}

// corp returns the issuer for people, with the given keys and values in place of its own.
func (s *site) corp(pairs ...string) *corev1.ConfigMap {
	return with(s.provider.ForPeople("corp"), pairs...)
}

func with(configMap *corev1.ConfigMap, pairs ...string) *corev1.ConfigMap {
	for pair := range slices.Chunk(pairs, 2) {
		configMap.Data[pair[0]] = pair[1]
	}
	return configMap
}

func (s *site) apply(configMaps ...*corev1.ConfigMap) {
	s.t.Helper()
	if s.dir != nil {
		s.dir.Apply(configMaps...)
	} else {
		s.ns.Apply(s.t, configMaps...)
	}
}

func (s *site) start(args ...string) *site {
	s.t.Helper()
	if s.dir != nil {
		s.Gateway = testbed.StartGateway(s.t, append([]string{"--dir", s.dir.Path, "--state-dir", s.stateDir}, args...)...)
		s.t.Cleanup(func() { s.assertNoTokenIn(s.Stdout.String(), s.Stderr.String(), s.storedText()) })
	} else {
		s.Gateway = s.addReplica(args...)
	}
	return s
}

func (s *site) addReplica(args ...string) *testbed.Gateway {
	s.t.Helper()
	g := s.installation.Start(s.t, s.installation.NewPod(s.t), args...)
	s.t.Cleanup(func() { s.assertNoTokenIn(g.Stdout.String(), g.Stderr.String(), s.storedText()) })
	return g
}

func (s *site) assertNoTokenIn(texts ...string) {
	text := strings.Join(texts, "\n")
	for _, issued := range s.tokens {
		for _, token := range issued() {
			secret := token[strings.LastIndex(token, ".")+1:] // of a JWT, the signature
			if strings.Contains(text, secret) || strings.Contains(text, base64.RawStdEncoding.EncodeToString([]byte(token))) {
				s.t.Errorf("a log or a record contains the token %s", token)
				return
			}
		}
	}
}

func (s *site) storedText() string {
	if s.dir == nil {
		return fmt.Sprint(s.records())
	}
	files, err := filepath.Glob(filepath.Join(s.stateDir, "*.json"))
	must(s.t, err)
	var text strings.Builder
	for _, file := range files {
		content, _ := os.ReadFile(file) // the gateway may have deleted it
		text.Write(content)
	}
	return text.String()
}

func (s *site) leases() typedcoordinationv1.LeaseInterface {
	return s.ns.Cluster.Client.CoordinationV1().Leases(s.ns.Name)
}

// records also works during the test's clean-up.
func (s *site) records() []coordinationv1.Lease {
	s.t.Helper()
	list, err := s.leases().List(context.Background(), metav1.ListOptions{LabelSelector: "postern.dev/record-of"})
	must(s.t, err)
	return list.Items
}

// recordOf returns the Lease of a key's sign-in.
func (s *site) recordOf(key testbed.Key) *coordinationv1.Lease {
	s.t.Helper()
	for _, lease := range s.records() {
		if strings.Contains(lease.Name, "-sign-in-") && strings.Contains(lease.Annotations[payloadAnnotation], key.Fingerprint) {
			return &lease
		}
	}
	s.t.Fatalf("%s has no Lease", key.Fingerprint)
	return nil
}

const payloadAnnotation = "postern.dev/record"

// A holder is a key, and a connection on which it logged in as me.
type holder struct {
	*testbed.Client
	key testbed.Key
}

func (s *site) guest() holder {
	s.t.Helper()
	key := testbed.NewKey(s.t)
	return holder{s.Login("me", key), key}
}

// signIn signs a new key in with corp.
func (s *site) signIn(account testbed.Claims) holder {
	s.t.Helper()
	h := s.guest()
	h.SignIn(s.provider, "corp", account)
	return h
}

// reachDB fails the test unless the client gets an echo at the first try.
func (s *site) reachDB(client *testbed.Client) *testbed.Stream {
	s.t.Helper()
	stream, err := client.TryOpen(s.db.Addr)
	must(s.t, err)
	stream.AssertAlive()
	return stream
}

// assertRefused checks that a guest was told the cause, that the audit log has it, and that the key is still a guest's.
func (s *site) assertRefused(t *testing.T, h holder, told, cause string) {
	t.Helper()
	assertContains(t, told, cause)
	quoted := strconv.Quote(cause)
	s.Stdout.WaitFor(`"event":"sign-in-refused"`, h.key.Fingerprint, quoted[1:len(quoted)-1])
	assertContains(t, h.AssertRefused(s.db.Addr), "you are not signed in")
	if strings.Contains(s.storedText(), h.key.Fingerprint) {
		t.Error("the key has a record")
	}
}

// assertEnded checks that a key is a guest's again, and that both its holder and the audit log get the cause.
func (s *site) assertEnded(key testbed.Key, cause string) {
	s.t.Helper()
	s.Stdout.WaitFor(`"event":"sign-in-ended"`, key.Fingerprint, cause)
	assertContains(s.t, s.Login("me", key).AssertRefused(s.db.Addr), "has ended", cause, "to sign in, run ssh")
}

// awaitRefreshes waits for further refreshes with a result.
func awaitRefreshes(t *testing.T, g *testbed.Gateway, result string, count float64) {
	t.Helper()
	series := fmt.Sprintf("postern_sign_in_refreshes_total{result=%q}", result)
	want := g.Metric(series) + count
	testbed.Eventually(t, fmt.Sprint(series, " is ", want), func() bool { return g.Metric(series) >= want })
}

// An identity is what the built-in commands print with -o json.
type identity struct {
	User, Key, Issuer, Subject string
	SignedIn                   bool
	Groups, IgnoredGroups      []string
	Until                      time.Time
}

func decodeIdentity(t *testing.T, text string) (id identity) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &id))
	return id
}

func whoami(t *testing.T, client *testbed.Client) identity {
	t.Helper()
	return decodeIdentity(t, client.MustRun("whoami -o json", ""))
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// echoing returns a stream through a client's local port, once that works.
func echoing(t *testing.T, addr string) *testbed.Stream {
	t.Helper()
	stream := testbed.Dial(t, addr)
	stream.AssertAlive()
	return stream
}
