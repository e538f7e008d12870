package bench

import (
	"flag"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/test/testbed"
)

var factStreams = flag.Int("fact-streams", 10_000, "how many streams BenchmarkFactChange and BenchmarkMassCut hold open")

const (
	rosterSize = 100
	onRoster   = `user in facts.oncall.users`
	inOffice   = `cidr("192.0.2.0/24").containsIP(source.ip)`
	inHours    = `now.getDayOfWeek("Europe/Berlin") in [1, 2, 3, 4, 5] && ` +
		`now.getHours("Europe/Berlin") >= 9 && now.getHours("Europe/Berlin") < 18`
)

// roster lists the users from first on.
func roster(first int, now time.Time) *corev1.ConfigMap {
	var users []string
	for i := first; i < rosterSize; i++ {
		users = append(users, fmt.Sprint("user", i))
	}
	return testbed.ConfigMap("facts-oncall", "facts", map[string]string{
		"facts": "users: [" + strings.Join(users, ", ") + "]", "valid_until": now.Add(time.Hour).Format(time.RFC3339),
	})
}

// BenchmarkCondition times the decision function on one grant with and without a condition, in turns.
func BenchmarkCondition(b *testing.B) {
	for _, c := range []struct{ name, when string }{
		{"roster", onRoster}, {"cidr", inOffice}, {"hours", inHours}, {"all", onRoster + " && " + inOffice + " && " + inHours},
	} {
		b.Run(c.name, func(b *testing.B) {
			plain, conditional := decisionTimer(b, ""), decisionTimer(b, fmt.Sprintf(", when: %q", c.when))
			var times comparison
			for b.Loop() {
				times.add(conditional(), plain())
			}
			// Milliseconds for a thousand are microseconds for one.
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(times.baseline.percentile(50), "plain-µs")
			b.ReportMetric(times.measured.percentile(50)-times.baseline.percentile(50), "added-µs")
		})
	}
}

// decisionTimer returns a function that times a thousand decisions.
func decisionTimer(b *testing.B, moreFields string) func() time.Duration {
	workday, key := time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC), testbed.NewKey(b)
	table := catalog.FromConfigMaps([]*corev1.ConfigMap{
		testbed.Authorized("keys", "user99", key.Line), testbed.Allows("grant", "user99: {dial: [192.0.2.7:5432]%s}", moreFields),
		roster(0, workday),
	}, configmap.Settings{LabelKey: testbed.LabelKey}).Table
	request := access.Request{
		Login:  access.Login{User: "user99", Fingerprint: key.Fingerprint, Source: netip.MustParseAddr("192.0.2.10")},
		Action: access.Dial, Target: address.Address{Host: "192.0.2.7", Port: 5432},
	}
	return func() time.Duration {
		began := time.Now()
		for i := range 1000 {
			// Each question is about another second than the one before, so that no answer is reused.
			if verdict := table.Decide(request, workday.Add(time.Duration(i)*time.Second)); !verdict.Allowed() {
				b.Fatal(verdict.Reason)
			}
		}
		return time.Since(began)
	}
}

// BenchmarkFactChange holds streams that all rest on one roster, and times from before the write that
// drops one user until the last of that user's streams is closed. At the end it drops everyone, once.
func BenchmarkFactChange(b *testing.B) {
	skipWithoutDescriptors(b)
	db := startBackend(b)
	ns, clients := startRosterGateway(b, db.addr)
	streams := make([][]*testbed.Stream, rosterSize)
	connect := func(user int) {
		streams[user] = nil
		for range max(1, *factStreams/rosterSize) {
			streams[user] = append(streams[user], clients[user].Open(db.addr))
		}
	}
	for i := range clients {
		connect(i)
	}
	drop := func(users int) time.Duration {
		next, losers, began := roster(users, time.Now()), slices.Concat(streams[:users]...), time.Now()
		if _, err := ns.ConfigMaps().Update(b.Context(), next, metav1.UpdateOptions{}); err != nil {
			b.Fatal(err)
		}
		for _, stream := range losers {
			stream.WaitClosed()
		}
		return time.Since(began)
	}

	var one samples
	for b.Loop() {
		one = append(one, drop(1))
		ns.Apply(b, roster(0, time.Now()))
		connect(0)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one.percentile(50), "one-leaves-p50-ms")
	b.ReportMetric(one.percentile(99), "one-leaves-p99-ms")
	b.ReportMetric(samples{drop(rosterSize)}.percentile(50), "all-leave-ms")
}

func skipWithoutDescriptors(b *testing.B) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur < uint64(*factStreams+1000) {
		testbed.Skip(b, "needs more descriptors than %d (raise ulimit -n, or lower -fact-streams)", limit.Cur)
	}
}

// startRosterGateway starts a gateway at which those on the roster may dial target, and logs them all in.
func startRosterGateway(b *testing.B, target string) (*testbed.Namespace, []*testbed.Client) {
	ns, key := testbed.StartCluster(b).NewNamespace(b), testbed.NewKey(b)
	ns.Apply(b, roster(0, time.Now()), testbed.Allows("sre-db", "group:sre: {dial: [%s], when: %s}", target, onRoster))
	for i := range rosterSize {
		keys := testbed.Authorized(fmt.Sprint("keys", i), fmt.Sprint("user", i), key.Line)
		keys.Data["groups"] = "sre"
		ns.Apply(b, keys)
	}
	installation := ns.Install(b)
	gateway := installation.Start(b, installation.NewPod(b))
	clients := make([]*testbed.Client, rosterSize)
	for i := range clients {
		clients[i] = gateway.Login(fmt.Sprint("user", i), key)
	}
	return ns, clients
}
