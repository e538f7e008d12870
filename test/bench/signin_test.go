package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/test/testbed"
)

const signInCount = 5000

// A signInSite is two replicas with an issuer. The group dev and the listed user alice may reach db.
type signInSite struct {
	b             *testing.B
	ns            *testbed.Namespace
	provider      *testbed.Provider
	first, second *testbed.Gateway
	listedKey     testbed.Key
	db            string
}

func newSignInSite(b *testing.B, args ...string) *signInSite {
	s := &signInSite{
		b: b, ns: testbed.StartCluster(b).NewNamespace(b), provider: testbed.StartProvider(b), listedKey: testbed.NewKey(b),
		db: testbed.StartBackend(b).Addr,
	}
	s.ns.Apply(b, s.provider.ForPeople("corp"), testbed.Allows("dev", "group:dev: {dial: [%s]}", s.db),
		testbed.Authorized("alice", "alice", s.listedKey.Line))
	installation := s.ns.Install(b)
	s.first = installation.Start(b, installation.NewPod(b), args...)
	testbed.Eventually(b, "the first replica leads", func() bool { return s.first.Metric("postern_leader") == 1 })
	s.second = installation.Start(b, installation.NewPod(b), args...)
	return s
}

// signIn signs a key in at the first replica, and returns that connection and a stream at the second.
func (s *signInSite) signIn(name string, key testbed.Key) (*testbed.Client, *testbed.Stream) {
	client := s.first.Login("me", key)
	client.SignIn(s.provider, "corp", testbed.Person(name, "dev"))
	other := testbed.Retry(s.b, "the second replica knows the sign-in", func() (*testbed.Client, error) {
		return s.second.TryLogin(name+"@corp.example", key)
	})
	return client, other.Open(s.db)
}

// BenchmarkSignedInLogin times logins with a signed-in key and with a listed one, in turns.
func BenchmarkSignedInLogin(b *testing.B) {
	runOnce(b, "logins", func(b *testing.B) figures {
		s, key := newSignInSite(b, "--sign-in-refresh", "24h", "--sign-in-grace", "48h"), testbed.NewKey(b)
		s.signIn("ann", key)
		logIn := func(user string, key testbed.Key) time.Duration {
			began := time.Now()
			client := s.second.Login(user, key)
			defer client.Close()
			return time.Since(began)
		}
		var logins comparison
		calls := s.provider.Requests() + s.leaseReads()
		for range 1000 / *shrink {
			logins.add(logIn("ann@corp.example", key), logIn("alice", s.listedKey))
		}
		return figures{
			"login-p50-ms": logins.measured.percentile(50), "login/listed": logins.measured.percentile(50) / logins.baseline.percentile(50),
			"calls": float64(s.provider.Requests() + s.leaseReads() - calls),
		}
	})
}

// leaseReads counts the API server's answers to gets and lists of Leases. The election makes one every few seconds.
func (s *signInSite) leaseReads() (count int) {
	metrics, err := s.ns.Cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(s.b.Context())
	if err != nil {
		s.b.Fatal(err)
	}
	reads := regexp.MustCompile(`(?m)^apiserver_request_total\{.*resource="leases".*verb="(?:GET|LIST)".*\} (\d+)$`)
	for _, match := range reads.FindAllSubmatch(metrics, -1) {
		n, _ := strconv.Atoi(string(match[1])) // it matched only digits
		count += n
	}
	return count
}

// BenchmarkSignInEnd times each way of ending a sign-in until the stream at the other replica ends, and until a bare watch sees it.
func BenchmarkSignInEnd(b *testing.B) {
	for _, how := range []string{"logout", "revoke", "refused"} {
		runOnce(b, how, func(b *testing.B) figures {
			s, rounds := newSignInSite(b, "--sign-in-refresh", "1s"), 100
			if how == "refused" {
				rounds = 20
			}
			refusals := make(chan time.Time, 1)
			s.provider.Intercept(testbed.TokenPath, func(w http.ResponseWriter, request *http.Request, normal http.Handler) {
				if how == "refused" && request.FormValue("refresh_token") != "" {
					refusals <- time.Now()
				}
				normal.ServeHTTP(w, request)
			})
			deletions, key := s.watchDeletions(), testbed.NewKey(b)
			var cuts comparison
			for i := range max(1, rounds / *shrink) {
				name := fmt.Sprint("user", i)
				client, stream := s.signIn(name, key)
				began := time.Now()
				var ending sync.WaitGroup
				switch how {
				case "logout":
					ending.Go(func() { client.Run("logout", "") })
				case "revoke":
					ending.Go(func() { s.deleteRecord(key) })
				default:
					s.provider.Disable(testbed.Person(name))
				}
				stream.WaitClosed()
				closed := time.Now()
				for len(refusals) > 0 {
					began = <-refusals
				}
				cuts.add(closed.Sub(began), (<-deletions).Sub(began))
				ending.Wait()
			}
			return figures{
				"cut-p50-ms": cuts.measured.percentile(50), "cut-p99-ms": cuts.measured.percentile(99),
				"cut/watch": cuts.measured.percentile(50) / cuts.baseline.percentile(50),
			}
		})
	}
}

func (s *signInSite) leases() typedcoordinationv1.LeaseInterface {
	return s.ns.Cluster.Client.CoordinationV1().Leases(s.ns.Name)
}

func (s *signInSite) deleteRecord(key testbed.Key) {
	if err := s.leases().Delete(s.b.Context(), record.SignInName("postern", key.Fingerprint), metav1.DeleteOptions{}); err != nil {
		s.b.Error(err)
	}
}

// watchDeletions delivers when a bare watch sees a record go.
func (s *signInSite) watchDeletions() <-chan time.Time {
	leases := s.ns.Cluster.Admin.Client(s.b).CoordinationV1().Leases(s.ns.Name)
	watcher, err := leases.Watch(s.b.Context(), metav1.ListOptions{LabelSelector: record.Label})
	if err != nil {
		s.b.Fatal(err)
	}
	deletions := make(chan time.Time, 1000)
	go func() {
		defer close(deletions)
		for event := range watcher.ResultChan() {
			if event.Type == watch.Deleted {
				deletions <- time.Now()
			}
		}
	}()
	return deletions
}

// BenchmarkManySignIns measures what thousands of sign-ins cost, all of which arrive at the same time.
func BenchmarkManySignIns(b *testing.B) {
	b.Setenv("GOMEMLIMIT", "900MiB") // as in the manifests
	runOnce(b, "sign-ins=5000", func(b *testing.B) figures {
		s := newSignInSite(b)
		before := s.timeCuts()
		idle := residentMiB(b, s.first.Process, residentNow)
		s.storeSignIns(signInCount / *shrink)

		var perSecond []int
		const seconds = 30
		for last, tick := s.provider.Requests(testbed.TokenPath), time.Tick(time.Second); len(perSecond) < seconds; {
			<-tick
			now := s.provider.Requests(testbed.TokenPath)
			perSecond, last = append(perSecond, now-last), now
		}
		after := s.timeCuts()
		total := 0
		for _, count := range perSecond {
			total += count
		}
		return figures{
			"more-MiB": residentMiB(b, s.first.Process, residentNow) - idle, "sign-ins": s.first.Metric("postern_sign_ins"),
			"refreshes/s": float64(total) / seconds, "most-refreshes/s": float64(slices.Max(perSecond)),
			"cut/watch-before": before, "cut/watch-after": after,
		}
	})
}

// timeCuts returns the median time from unlabelling alice's grant to her cut at the leader, as a ratio to a bare watch.
func (s *signInSite) timeCuts() float64 {
	labelled := testbed.Allows("alice-db", "alice: {dial: [%s]}", s.db)
	unlabelled := labelled.DeepCopy()
	unlabelled.Labels = nil
	s.ns.Apply(s.b, unlabelled)
	alice, bare := s.first.Login("alice", s.listedKey), startBareWatch(s.b, s.ns, "allows")
	var cuts comparison
	for range 200 / *shrink {
		write := bare.write(labelled)
		write.waitSeen(watch.Added)
		stream := openAtOnce(s.b, alice, s.db)
		write.finish()
		write = bare.write(unlabelled)
		stream.WaitClosed()
		cuts.add(time.Since(write.began), write.waitSeen(watch.Deleted))
		write.finish()
	}
	return cuts.measured.percentile(50) / cuts.baseline.percentile(50)
}

// storeSignIns writes records as the gateway would, because its limits would spread so many real sign-ins over minutes.
func (s *signInSite) storeSignIns(count int) {
	ctx := s.b.Context()
	secret, err := s.ns.Cluster.Client.CoreV1().Secrets(s.ns.Name).Get(ctx, "postern-identity", metav1.GetOptions{})
	if err != nil {
		s.b.Fatal(err)
	}
	id, _, idErr := identity.FromEntries(secret.Data)
	key, keyErr := record.NewKey(id.Secret)
	corp, _ := issuer.Parse(catalog.DocumentOf(s.provider.ForPeople("corp")))
	if err := errors.Join(idErr, keyErr); err != nil {
		s.b.Fatal(err)
	}
	var writers errgroup.Group
	writers.SetLimit(16)
	for i := range count {
		groups := []string{"dev", "everyone", "engineering", fmt.Sprint("team-", i%100), fmt.Sprint("office-", i%10)}
		slices.Sort(groups)
		account := testbed.Person(fmt.Sprint("user", i), groups...).With(testbed.Claims{"profile": strings.Repeat("x", 500)})
		claims, _ := json.Marshal(account) // it holds only strings and a boolean
		now, fingerprint := time.Now(), fmt.Sprintf("SHA256:%043d", i)
		name := record.SignInName("postern", fingerprint)
		r := record.Record{
			Deadline: now.Add(12 * time.Hour), Groups: groups,
			Refresh: record.Refresh{Token: key.Encrypt(name, s.provider.RefreshToken(account)), Attempted: now},
			SignIn: &access.SignIn{
				Issuer: "corp", Binding: corp.Binding(), Subject: fmt.Sprint("id-user", i), Key: fingerprint, Claims: claims,
				User: fmt.Sprintf("user%d@corp.example", i), Since: now, Ends: now.Add(12 * time.Hour), Lapses: now.Add(time.Hour),
			},
		}
		writers.Go(func() error {
			empty := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{record.Label: "postern"}}}
			lease, err := s.leases().Create(ctx, empty, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			sealed := key.Seal(name, string(lease.UID), r)
			lease.Annotations = map[string]string{record.PayloadAnnotation: sealed.Payload, record.SealAnnotation: sealed.Seal}
			_, err = s.leases().Update(ctx, lease, metav1.UpdateOptions{})
			return err
		})
	}
	if err := writers.Wait(); err != nil {
		s.b.Fatal(err)
	}
}
