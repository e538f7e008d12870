package bench

import (
	"crypto/ed25519"
	"fmt"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkEnforcement labels and unlabels one grant, and times each write until it is enforced and
// until a bare watch sees it. docs/performance.md explains the figures.
func BenchmarkEnforcement(b *testing.B) {
	for _, size := range []int{10, 10_000} {
		b.Run(fmt.Sprintf("configmaps=%d", size), func(b *testing.B) { benchmarkEnforcement(b, size) })
	}
}

func benchmarkEnforcement(b *testing.B, size int) {
	ns := testbed.StartCluster(b).NewNamespace(b)
	key, db := testbed.NewKey(b), testbed.StartBackend(b)
	labelled := testbed.Allows("alice-db", "alice: {dial: [%s]}", db.Addr)
	unlabelled := labelled.DeepCopy()
	unlabelled.Labels = nil
	ns.Apply(b, testbed.Authorized("alice-keys", "alice", key.Line), unlabelled)
	addUsers(b, ns, size/2-1)

	account := ns.ServiceAccount(b, "postern")
	ns.Permit(b, "postern", "list", "watch")
	gateway := testbed.StartGateway(b, "--kubeconfig", account.Kubeconfig(b))
	idle := residentMiB(b, gateway.Process, residentNow)
	alice := gateway.Login("alice", key)
	bare := startBareWatch(b, ns, "allows")

	var grant, cut comparison
	for b.Loop() {
		// Asking before the bare watch has seen the write would only take a core from the API server.
		write := bare.write(labelled)
		seen := write.waitSeen(watch.Added)
		stream := openAtOnce(b, alice, db.Addr)
		grant.add(time.Since(write.began), seen)
		write.finish()
		stream.AssertAlive()

		write = bare.write(unlabelled)
		stream.WaitClosed()
		closed := time.Since(write.began)
		cut.add(closed, write.waitSeen(watch.Deleted))
		write.finish()
		alice.AssertRefused(db.Addr)
	}

	b.ReportMetric(0, "ns/op") // a round is several things, so leave its time out
	grant.report(b, "grant", "watch")
	cut.report(b, "cut", "watch")
	b.ReportMetric(idle, "idle-MiB")
	b.ReportMetric(residentMiB(b, gateway.Process, residentFile), "binary-MiB")
	b.ReportMetric(residentMiB(b, gateway.Process, residentPeak), "peak-MiB")
}

// addUsers creates two ConfigMaps for each user: a key of their own, and a grant of three targets.
func addUsers(b *testing.B, ns *testbed.Namespace, count int) {
	var creators errgroup.Group
	creators.SetLimit(16)
	for i := range count {
		public, _, err := ed25519.GenerateKey(nil)
		if err != nil {
			b.Fatal(err)
		}
		key, err := ssh.NewPublicKey(public)
		if err != nil {
			b.Fatal(err)
		}
		user := fmt.Sprintf("user%d", i)
		for _, cm := range []*corev1.ConfigMap{
			testbed.Authorized(user+"-keys", user, string(ssh.MarshalAuthorizedKey(key))),
			testbed.Allows(user+"-grant", `%s: {dial: [db%d:5432, "*.team%[2]d.svc:*", 10.2.0.0/16:8000-8999]}`, user, i),
		} {
			creators.Go(func() error {
				_, err := ns.ConfigMaps().Create(b.Context(), cm, metav1.CreateOptions{})
				return err
			})
		}
	}
	if err := creators.Wait(); err != nil {
		b.Fatal(err)
	}
}

// openAtOnce is Client.Open without the pauses, which would be most of what is measured.
func openAtOnce(b *testing.B, client *testbed.Client, target string) *testbed.Stream {
	for deadline := time.Now().Add(testbed.Patience); ; {
		stream, err := client.TryOpen(target)
		if err == nil {
			return stream
		}
		if time.Now().After(deadline) {
			b.Fatalf("the grant never took effect: %v", err)
		}
	}
}
