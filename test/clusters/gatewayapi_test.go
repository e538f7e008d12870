package clusters

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAThousandChangesOfRoutesAndEndpointsCauseNoFailedRequestAndNoReload(t *testing.T) {
	e := newEdge(t)
	must(t, e.AddBackend(t.Context(), "spare", "10.1.0.2"))
	reloads, assertNoneFailed := e.steadyReloads(), e.load()
	var writers errgroup.Group
	for _, change := range []func(i int) error{
		func(i int) error { return e.MoveBackend(t.Context(), "web", fmt.Sprint("10.1.1.", i)) },
		func(i int) error { return e.MoveBackend(t.Context(), "spare", fmt.Sprint("10.1.2.", i)) },
		func(i int) error {
			rules := []string{"{" + note(strconv.Itoa(i)) + ", " + toWeb + "}", "{backendRefs: [{name: spare, port: 80}]}"}
			return e.SetRoute(t.Context(), "web", rules[i%2])
		},
		func(i int) error {
			return e.SetRoute(t.Context(), fmt.Sprint("other", i%10), fmt.Sprintf("{matches: [{path: {value: /%d}}], %s}", i, toWeb))
		},
	} {
		writers.Go(func() (err error) {
			for i := 1; i <= 250 && err == nil; i++ {
				err = change(i)
			}
			return err
		})
	}
	must(t, writers.Wait())
	e.await("web/", "10.1.1.250 / 250")
	e.await("other0/250", "10.1.1.250 /250")
	assertNoneFailed()
	if now := e.steadyReloads(); now != reloads || e.loads("start") != 1 {
		t.Errorf("%d reloads, and %d starts in all", now-reloads, e.loads("start"))
	}
}

// childOf waits until a process has just one child.
func childOf(t *testing.T, pid int) int {
	t.Helper()
	return testbed.Retry(t, "there is one child", func() (int, error) {
		var children []byte
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
		for _, list := range lists {
			text, _ := os.ReadFile(list) // the thread may have ended
			children = append(children, text...)
		}
		return strconv.Atoi(strings.TrimSpace(string(children)))
	})
}

func TestHAProxyComesBackWithItsStateWhenItsMasterOrWorkerIsKilled(t *testing.T) {
	e := newEdge(t)
	must(t, e.MoveBackend(t.Context(), "web", "10.1.0.7"))
	e.route("late", "{"+note("kept")+", "+toWeb+"}")
	e.await("late/", "10.1.0.7 / kept")
	e.island.Client.CloseIdleConnections() // which keep the worker from before the listener
	for depth := 1; depth <= 2; depth++ {
		victim := e.process.PID()
		for range depth {
			victim = childOf(t, victim)
		}
		must(t, syscall.Kill(victim, syscall.SIGKILL))
		testbed.Eventually(t, "HAProxy has started again", func() bool { return e.loads("start") == depth+1 })
		e.await("late/", "10.1.0.7 / kept")
	}
}

func TestANewListenerAndAFullPoolReloadWithoutLossAndANewCertificateNeedsNoReload(t *testing.T) {
	e := newEdge(t)
	reloads, assertNoneFailed := e.steadyReloads(), e.load()
	assertReloads := func(after string, want int) {
		t.Helper()
		if got := e.steadyReloads() - reloads; got != want {
			t.Errorf("%d reloads after %s, want %d", got, after, want)
		}
	}
	trust := newCertificate(t, e.GatewayAPI)
	e.SetListeners(t, httpListener, httpsListener)
	url := fmt.Sprintf("https://web.test:%d/", e.TargetPort(t, 443))
	awaitAnswer(t, e.secureClient(trust), url, "10.1.0.1 /")
	assertReloads("a new listener", 1)
	awaitAnswer(t, e.secureClient(newCertificate(t, e.GatewayAPI)), url, "10.1.0.1 /")
	assertReloads("a new certificate", 1)

	var ports, rules []string
	for rule := range 16 {
		var refs []string
		for port := 16*rule + 1; port <= 16*rule+16; port++ {
			ports, refs = append(ports, fmt.Sprintf("{name: p%d, port: %[1]d}", port)), append(refs, fmt.Sprintf("{name: wide, port: %d}", port))
		}
		rules = append(rules, "{backendRefs: ["+strings.Join(refs, ",")+"]}")
	}
	e.Apply(t, "Service", "wide", "spec: {ports: [%s]}", strings.Join(ports, ","))
	e.route("wide", strings.Join(rules, ","))
	e.await("wide/", "503")
	assertReloads("256 more backends", 2)
	assertNoneFailed()
}

func (e *edge) awaitRouteReason(route, conditionType, reason string) {
	e.t.Helper()
	testbed.Eventually(e.t, route+" is "+conditionType+": "+reason, func() bool {
		object, err := e.Client.HTTPRoutes(e.Namespace.Name).Get(e.t.Context(), route, metav1.GetOptions{})
		return err == nil && len(object.Status.Parents) == 1 && hasReason(object.Status.Parents[0].Conditions, conditionType, reason)
	})
}

func hasReason(conditions []metav1.Condition, conditionType, reason string) bool {
	c := meta.FindStatusCondition(conditions, conditionType)
	return c != nil && c.Reason == reason
}

func TestTwoReplicasServeAlikeAndOnlyTheLeaderWritesUntilItDrains(t *testing.T) {
	e := newEdge(t, "--shutdown-delay=1h")
	log, second := testbed.StartWriteLog(t, e.Account), *e
	second.island = testbed.NewIsland(t)
	e.StartOn(t, second.island, log.Account)
	e.route("both", "{"+note("alike")+", "+toWeb+"}")
	e.await("both/", "10.1.0.1 / alike")
	second.await("both/", "10.1.0.1 / alike")
	e.awaitRouteReason("both", "Accepted", "Accepted")
	if writes := log.Writes("services", "status"); len(writes) > 0 {
		t.Errorf("the follower wrote %v", writes)
	}

	e.process.Signal(syscall.SIGTERM)
	awaitAnswer(t, e.island.Client, "http://pod:8080/readyz", "503")
	e.route("late", "{"+toWeb+"}")
	e.await("late/", "10.1.0.1 /") // for the shutdown delay
	testbed.Eventually(t, "the second replica writes", func() bool { return len(log.Writes("status")) > 0 })
}

func TestARequestThatIsUnderWayAtSIGTERMIsAnswered(t *testing.T) {
	e := newEdge(t, "--shutdown-delay=0")
	arrived, release, answer := make(chan struct{}), make(chan struct{}), make(chan string, 1)
	serveHTTP(t, e.island.Listen(t, ":8001"), func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/held" {
			close(arrived)
			<-release
		}
		fmt.Fprint(w, "done")
	})
	e.Apply(t, "EndpointSlice", "web", "addressType: IPv4, ports: [{port: 8001}], endpoints: [{addresses: [10.1.0.1]}]")
	e.await("web/", "done")
	go func() { answer <- testbed.Fetch(e.island.Client, e.url("web/held")) }()
	<-arrived
	e.process.Signal(syscall.SIGTERM)
	testbed.Eventually(t, "the port is closed", func() bool { return testbed.Fetch(e.secureClient(nil), e.url("web/")) != "done" })
	close(release)
	if got, code := <-answer, e.process.Wait(); got != "done" || code != 0 {
		t.Errorf("the request got %s, and postern exited with %d", got, code)
	}
}

func TestClassParametersTakeEffectAndOutlastABadEdit(t *testing.T) {
	e := newEdge(t)
	trust := newCertificate(t, e.GatewayAPI)
	trust.MaxVersion = tls.VersionTLS12
	e.SetListeners(t, httpListener, httpsListener)
	url := fmt.Sprintf("https://web.test:%d/", e.TargetPort(t, 443))
	awaitAnswer(t, e.secureClient(trust), url, "10.1.0.1 /")

	e.Apply(t, "ConfigMap", "class",
		`data: {server_timeout: 200ms, tls_min_version: "1.3", service_type: NodePort, service_annotations: "a: b"}`)
	testbed.Eventually(t, "TLS 1.2 is refused", func() bool {
		return strings.Contains(testbed.Fetch(e.secureClient(trust), url), "protocol version")
	})
	testbed.Eventually(t, "the Service has changed", func() bool {
		service, err := e.Namespace.Cluster.Client.CoreV1().Services(e.Namespace.Name).Get(t.Context(), "gateway-main", metav1.GetOptions{})
		return err == nil && service.Spec.Type == "NodePort" && service.Annotations["a"] == "b"
	})
	reloads := e.steadyReloads()

	e.Apply(t, "ConfigMap", "class", "data: {server_timeout: soon}")
	testbed.Eventually(t, "the class tells of the edit", func() bool {
		class, err := e.Client.GatewayClasses().Get(t.Context(), e.Namespace.Name, metav1.GetOptions{})
		return err == nil && hasReason(class.Status.Conditions, "Accepted", "InvalidParameters")
	})
	if e.steadyReloads() != reloads {
		t.Error("the bad edit reloaded HAProxy")
	}
	e.island.Client.CloseIdleConnections() // each would get one more answer from the old worker
	e.await("web/?delay=1h", "504")
	e.route("patient", "{timeouts: {request: 1m}, "+toWeb+"}")
	e.await("patient/?delay=500ms", "10.1.0.1 /")
}

func TestRoutesToOneServiceKeepTheirOwnRewritesAndAnUnsupportedFilterShowsInTheStatus(t *testing.T) {
	e := newEdge(t)
	for _, name := range []string{"one", "two"} {
		e.route(name, "{filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /"+name+"}}}], "+toWeb+"}")
	}
	e.await("two/x", "10.1.0.1 /two/x")
	e.await("one/x", "10.1.0.1 /one/x")

	const guarded = "{matches: [{path: {value: /x}}], filters: [{type: ExtensionRef, extensionRef: {group: a.test, kind: Guard, name: g}}], " +
		toWeb + "}"
	e.route("whole", guarded)
	e.route("part", guarded+", {"+toWeb+"}")
	e.awaitRouteReason("whole", "Accepted", "UnsupportedValue")
	e.awaitRouteReason("part", "PartiallyInvalid", "UnsupportedValue")
	e.await("part/", "10.1.0.1 /")
	e.await("part/x", "500")
}

func TestHTTPSToAGatewayReachesABackendBehindNATThroughAnImport(t *testing.T) {
	t.Parallel()
	p := newPair(t, 1)
	server := p.west.node.newPod()
	serveHTTP(t, server.listen(server.ip+":7000"), func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "west") })
	const webPort = 10003
	hop := "ssh://west@" + hostPort(p.east.node.ip, p.east.service.Spec.Ports[0].NodePort) + "?host_key=" +
		storedKey(t, p.east.ns, hostKey).Fingerprint
	p.east.ns.Apply(t, testbed.Allows("west-web", "west: {listen: [':%d']}", webPort))
	p.west.ns.Apply(t, testbed.Rules("web", "- {bind: [':%d', %q], proxy: ['%s:7000']}", webPort, hop, server.ip))
	p.east.importService("web", webPort)

	api, pod := testbed.SharedCluster(t).NewNamespace(t).InstallGatewayAPI(t), p.east.node.newPod()
	trust := newCertificate(t, api)
	api.SetListeners(t, httpsListener)
	(&testbed.GatewayAPI{Installation: p.east.installation}).Apply(t, "HTTPRoute", "web",
		"spec: {parentRefs: [{name: main, namespace: %s}], rules: [{backendRefs: [{name: web, port: 80}]}]}", api.Namespace.Name)
	pod.start(api.PodCommand(t, pod.reach(api.Account)))
	api.Apply(t, "EndpointSlice", "gateway-main",
		"addressType: IPv4, ports: [{name: port-443, port: %d}], endpoints: [{addresses: [%s]}]", api.TargetPort(t, 443), pod.ip)

	var address string
	testbed.Eventually(t, "the Gateway is programmed", func() bool {
		gateway, err := api.Client.Gateways(api.Namespace.Name).Get(t.Context(), "main", metav1.GetOptions{})
		if err == nil && hasReason(gateway.Status.Conditions, "Programmed", "Programmed") {
			address = gateway.Status.Addresses[0].Value
		}
		return address != ""
	})
	p.east.client.waitConnect(address + ":443")
	trust.ServerName = "web.test"
	client := &http.Client{
		Timeout:   testbed.Patience,
		Transport: &http.Transport{DialContext: p.east.client.dialContext, TLSClientConfig: trust, ForceAttemptHTTP2: true},
	}
	awaitAnswer(t, client, "https://"+address+"/", "west")
}
