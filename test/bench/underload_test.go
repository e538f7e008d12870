package bench

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkCutUnderLoad times alice's cut on a quiet gateway, and then on the same one while mallory or an author loads it.
func BenchmarkCutUnderLoad(b *testing.B) {
	b.Setenv("GOMEMLIMIT", "900MiB") // as in the manifests
	for _, load := range []struct {
		name   string
		rounds int
		start  func(*loadedGateway)
	}{
		{"listings", 200, (*loadedGateway).listManyGrants},
		{"blocked-log", 200, (*loadedGateway).blockLog},
		{"clock-condition", 200, (*loadedGateway).holdConditionalStreams},
		{"silent-streams", 200, (*loadedGateway).openSilentStreams},
		{"rule-loop", 200, (*loadedGateway).enterRuleLoop},
		{"dead-dns", 200, (*loadedGateway).dialManyNames},
		{"large-configmaps", 8, (*loadedGateway).editLargeConfigMaps},
	} {
		runOnce(b, load.name, func(b *testing.B) figures {
			g := startLoadedGateway(b)
			defer g.stopLoad()
			quiet := g.timeCuts(200 / *shrink)
			load.start(g)
			loaded := g.timeCuts(max(1, load.rounds / *shrink))
			return figures{
				"quiet-p50-ms": quiet.percentile(50), "cut-p50-ms": loaded.percentile(50), "cut-p99-ms": loaded.percentile(99),
				"cut/quiet": loaded.percentile(50) / quiet.percentile(50), "peak-MiB": residentMiB(b, g.process, residentPeak),
			}
		})
	}
}

// A loadedGateway runs in a network namespace of its own, whose name server never answers.
type loadedGateway struct {
	b       *testing.B
	ns      *testbed.Namespace
	island  *testbed.Island
	dns     *testbed.DNS
	process *testbed.Process
	key     testbed.Key
	db      string
	alice   *testbed.Client

	// beforeCut, if set, runs just before each removal of alice's grant.
	beforeCut func()

	loading    context.Context
	endLoading context.CancelFunc
	loaders    sync.WaitGroup
}

func startLoadedGateway(b *testing.B) *loadedGateway {
	g := &loadedGateway{b: b, ns: testbed.StartCluster(b).NewNamespace(b), island: testbed.NewIsland(b), key: testbed.NewKey(b)}
	g.loading, g.endLoading = context.WithCancel(b.Context())
	g.dns, g.db = g.island.StartDeadDNS(b), testbed.Serve(b, g.island.Listen(b, "127.0.0.1:0"), testbed.Echo).Addr
	g.ns.Apply(b, testbed.Authorized("alice", "alice", g.key.Line), testbed.Authorized("mallory", "mallory", g.key.Line))
	account := g.ns.ServiceAccount(b, "postern")
	g.ns.Permit(b, "postern", "list", "watch")
	kubeconfig := account.Via(testbed.RelayFrom(b, g.island.Listen(b, "127.0.0.1:0"), account.Addr)).Kubeconfig(b)
	g.process = g.island.Start(b, g.dns.Use(b, testbed.GatewayCommand(b, "--kubeconfig", kubeconfig, "--ssh-listen", "127.0.0.1:2222")))
	g.process.Stderr.WaitFor("listening for SSH")
	g.alice = g.login("alice")
	return g
}

func (g *loadedGateway) login(user string) *testbed.Client {
	conn, err := g.island.Dial(g.b.Context(), "tcp", ":2222")
	if err != nil {
		g.b.Fatal(err)
	}
	context.AfterFunc(g.loading, func() { conn.Close() })
	client, err := testbed.ConnectOver(g.b, conn, testbed.ClientConfig(user, g.key))
	if err != nil {
		g.b.Fatal(err)
	}
	return client
}

// grantMallory returns her login once the fields are in force. They must grant g.db.
func (g *loadedGateway) grantMallory(format string, args ...any) *testbed.Client {
	g.ns.Apply(g.b, testbed.Allows("mallory-grant", "mallory: {"+format+"}", args...))
	mallory := g.login("mallory")
	mallory.Open(g.db).Close()
	return mallory
}

func (g *loadedGateway) timeCuts(rounds int) (cuts samples) {
	for range rounds {
		g.ns.Apply(g.b, testbed.Allows("alice-db", "alice: {dial: [%s]}", g.db))
		var stream *testbed.Stream
		testbed.Within(g.b, time.Minute, "alice's grant is in force", func() bool { // it waits for all that was written before it
			stream, _ = g.alice.TryOpen(g.db)
			return stream != nil
		})
		if g.beforeCut != nil {
			g.beforeCut()
		}
		began, closed := time.Now(), make(chan time.Time, 1)
		go func() {
			_, _ = io.Copy(io.Discard, stream)
			closed <- time.Now()
		}()
		g.ns.Delete(g.b, "alice-db")
		select {
		case at := <-closed:
			cuts = append(cuts, at.Sub(began))
		case <-time.After(time.Minute):
			g.b.Fatal("alice's stream was not cut")
		}
	}
	return cuts
}

// repeat runs step in a loop until the load ends. A step that fails before then fails the benchmark.
func (g *loadedGateway) repeat(step func() error) {
	g.loaders.Go(func() {
		for g.loading.Err() == nil {
			if err := step(); err != nil && g.loading.Err() == nil {
				g.b.Errorf("the load stopped: %v", err)
				return
			}
		}
	})
}

func (g *loadedGateway) stopLoad() {
	g.endLoading()
	g.loaders.Wait()
}

func (g *loadedGateway) listManyGrants() {
	patterns := []string{g.db}
	for i := range 10_000 {
		patterns = append(patterns, fmt.Sprintf("host%d.test:80", i))
	}
	mallory := g.grantMallory("dial: [%s]", strings.Join(patterns, ", "))
	for range 20 {
		g.repeat(func() error { return readListing(mallory.Client, len(patterns)) })
	}
}

func readListing(client *ssh.Client, lines int) error {
	channel, requests, err := client.OpenChannel("session", nil)
	if err != nil {
		return err
	}
	defer channel.Close()
	go ssh.DiscardRequests(requests)
	if _, err := channel.SendRequest("shell", true, nil); err != nil {
		return err
	}
	for chunk := make([]byte, 64<<10); lines > 0 && err == nil; {
		var n int
		n, err = channel.Read(chunk)
		lines -= strings.Count(string(chunk[:n]), "\n")
	}
	return err
}

func (g *loadedGateway) blockLog() {
	g.process.Stderr.Block()
	context.AfterFunc(g.loading, g.process.Stderr.Unblock)
	for i := range 30 {
		var entries strings.Builder
		for j := range 20 {
			fmt.Fprintf(&entries, "nobody-%d-%d: {dial: [%s]}\n", i, j, strings.Repeat("no-port.", 25))
		}
		g.ns.Apply(g.b, testbed.Allows(fmt.Sprint("invalid-", i), "%s", &entries))
	}
}

func (g *loadedGateway) holdConditionalStreams() {
	until := time.Now().Add(time.Hour).Format(time.RFC3339)
	var shifts strings.Builder
	for i := range 999 {
		fmt.Fprintf(&shifts, "- {user: user%d, until: %q}\n", i, until)
	}
	fmt.Fprintf(&shifts, "- {user: mallory, until: %q}\n", until)
	g.ns.Apply(g.b, testbed.ConfigMap("facts-shifts", "facts", map[string]string{"facts": "list:\n" + shifts.String(), "valid_until": until}))
	mallory := g.grantMallory("dial: [%s], when: %q", g.db, "facts.shifts.list.exists(s, s.user == user && now < timestamp(s.until))")
	openMany(g.b, mallory.Client, g.db, 2400 / *shrink)
	g.beforeCut = func() { time.Sleep(25 * time.Millisecond) } // spreads the cuts over several of the clock's rechecks
}

func (g *loadedGateway) openSilentStreams() {
	g.repeat(func() error {
		conn, err := g.island.Dial(g.loading, "tcp", ":2222")
		if err != nil {
			return err
		}
		defer conn.Close()
		link := testbed.FastLink(g.b, conn, "mallory", g.key)
		defer context.AfterFunc(g.loading, func() { conn.Close() })() // not earlier, as a failed handshake fails the benchmark
		for range 50_000 {
			if _, err := link.Open(); err != nil {
				break // the gateway may end a link that goes on past its limit
			}
		}
		return nil
	})
}

func (g *loadedGateway) enterRuleLoop() {
	g.ns.Apply(g.b, testbed.Rules("loop", `[{bind: [":10001"], proxy: ["127.0.0.1:10001"]}]`))
	enter := func() error {
		conn, err := g.island.Dial(g.loading, "tcp", ":10001")
		if err == nil {
			_, _ = io.Copy(io.Discard, conn) // until the gateway has stopped the loop
			conn.Close()
		}
		return err
	}
	testbed.Eventually(g.b, "the rule listens", func() bool { return enter() == nil })
	g.repeat(func() error {
		_ = enter() // the refusal can be quicker than the dial's return
		return nil
	})
}

func (g *loadedGateway) dialManyNames() {
	mallory := g.grantMallory(`dial: [%s, "*.test:80"]`, g.db)
	var asked sync.WaitGroup
	for i := range 11_000 / *shrink {
		asked.Add(1)
		first := sync.OnceFunc(asked.Done)
		g.repeat(func() error {
			first()
			if _, err := mallory.Dial("tcp", fmt.Sprintf("host%d.test:80", i)); err == nil {
				return fmt.Errorf("host%d.test was resolved", i)
			}
			return nil
		})
	}
	asked.Wait()
	testbed.Eventually(g.b, "the lookups have begun", func() bool { return g.dns.Queries() > 0 })
	g.beforeCut = func() { time.Sleep(50 * time.Millisecond) } // spreads the cuts past the lookups' timeout, when all are asked again
}

func (g *loadedGateway) editLargeConfigMaps() {
	large := make([]*corev1.ConfigMap, 20)
	for i := range large {
		var entries strings.Builder
		for j := 0; entries.Len() < 1_000_000; j++ {
			fmt.Fprintf(&entries, "user-%d-%d: {dial: [db%[2]d:5432]}\n", i, j)
		}
		large[i] = testbed.Allows(fmt.Sprint("large-", i), "%s", &entries)
	}
	g.ns.Apply(g.b, large...)
	g.beforeCut = func() {
		for _, cm := range large {
			cm.Data["allows"] += fmt.Sprintf("newcomer-%d: {dial: [db:5432]}\n", len(cm.Data["allows"]))
			if _, err := g.ns.ConfigMaps().Update(g.b.Context(), cm, metav1.UpdateOptions{}); err != nil {
				g.b.Fatal(err)
			}
		}
	}
}
