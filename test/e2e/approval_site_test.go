package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// An approvalSite has the developer ann, who may ask for db, and the DBAs bob and cy, who may approve that. They all may reach web.
type approvalSite struct {
	t       *testing.T
	db, web *testbed.Backend
	keys    map[string]testbed.Key
	// leader and other are two replicas in a cluster, and the same gateway with a folder.
	leader, other *testbed.Gateway

	dir *testbed.Dir
	ns  *testbed.Namespace
}

const byDBA = "{by: [group:dba], max: 4h}"

func newApprovalSite(t *testing.T, terms string, args ...string) *approvalSite {
	t.Helper()
	s := (&approvalSite{t: t, dir: testbed.NewDir(t)}).configure(terms)
	s.leader = testbed.StartGateway(t, append([]string{"--dir", s.dir.Path, "--state-dir", t.TempDir()}, args...)...)
	s.other = s.leader
	return s
}

func newApprovalPair(t *testing.T, terms string, args ...string) *approvalSite {
	t.Helper()
	s := (&approvalSite{t: t, ns: testbed.SharedCluster(t).NewNamespace(t)}).configure(terms)
	installation := s.ns.Install(t)
	s.leader = installation.Start(t, installation.NewPod(t), args...)
	testbed.Eventually(t, "the first replica leads", func() bool { return s.leader.Metric("postern_leader") == 1 })
	s.other = installation.Start(t, installation.NewPod(t), args...)
	testbed.Eventually(t, "both replicas report", func() bool { return len(s.leasesWith("postern.dev/replica-of")) == 2 })
	return s
}

func (s *approvalSite) configure(terms string) *approvalSite {
	s.db, s.web, s.keys = testbed.StartBackend(s.t), testbed.StartBackend(s.t), map[string]testbed.Key{}
	for user, group := range map[string]string{"ann": "dev", "bob": "dba", "cy": "dba"} {
		s.keys[user] = testbed.NewKey(s.t)
		listing := testbed.Authorized(user, user, s.keys[user].Line)
		listing.Data["groups"] = group + " all"
		s.apply(listing)
	}
	s.apply(s.offer(terms), testbed.Allows("web", "group:all: {dial: [%s]}", s.web.Addr))
	return s
}

func (s *approvalSite) offer(terms string) *corev1.ConfigMap {
	return testbed.Allows("prod", "group:dev: {dial: [%s], approval: %s}", s.db.Addr, terms)
}

func (s *approvalSite) apply(configMaps ...*corev1.ConfigMap) {
	if s.dir != nil {
		s.dir.Apply(configMaps...)
	} else {
		s.ns.Apply(s.t, configMaps...)
	}
}

func (s *approvalSite) leases() typedcoordinationv1.LeaseInterface {
	return s.ns.Cluster.Client.CoordinationV1().Leases(s.ns.Name)
}

func (s *approvalSite) leasesWith(label string) []coordinationv1.Lease {
	list, err := s.leases().List(s.t.Context(), metav1.ListOptions{LabelSelector: label})
	if err != nil {
		s.t.Fatal(err)
	}
	return list.Items
}

func (s *approvalSite) waitNoRecords() {
	s.t.Helper()
	testbed.Eventually(s.t, "no record is left", func() bool { return len(s.leasesWith("postern.dev/record-of")) == 0 })
}

func (s *approvalSite) at(gateway *testbed.Gateway, user string) *testbed.Client {
	s.t.Helper()
	return gateway.Login(user, s.keys[user])
}

// ask requests db, and returns the ID.
func (s *approvalSite) ask(client *testbed.Client, options string) string {
	s.t.Helper()
	return strings.TrimSpace(client.MustRun("request "+s.db.Addr+" "+options, ""))
}

// reachDB fails the test unless the client gets an echo at the first try.
func (s *approvalSite) reachDB(client *testbed.Client) *testbed.Stream {
	s.t.Helper()
	stream, err := client.TryOpen(s.db.Addr)
	if err != nil {
		s.t.Fatal(err)
	}
	stream.AssertAlive()
	return stream
}

// audited returns the lines of both replicas that have all the parts.
func (s *approvalSite) audited(parts ...string) []string {
	if s.leader == s.other {
		return s.leader.Stdout.Lines(parts...)
	}
	return append(s.leader.Stdout.Lines(parts...), s.other.Stdout.Lines(parts...)...)
}

// A requestView is what the built-in commands print of a request with -o json.
type requestView struct {
	ID, State, User, Target, Reason, Needs, Outcome string
	Seconds                                         int
	Until                                           time.Time
	Approvers, Unconfirmed                          []string
	MayAnswer                                       bool
}

func decodeReply[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}

func assertResult(t *testing.T, got testbed.Result, status int, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if got.Status != status || !strings.Contains(got.Stdout+got.Stderr, part) {
			t.Errorf("got %+v, want the status %d and %q", got, status, part)
		}
	}
}

func requestEvent(name, id string) []string {
	return []string{fmt.Sprintf(`"event":%q`, name), fmt.Sprintf(`"approval":%q`, id)}
}
