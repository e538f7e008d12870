package signin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// A forwardedPortal is the page of a person who has signed in, behind stock ssh -L.
type forwardedPortal struct {
	holder
	url   string
	start func() *testbed.Process
	ssh   *testbed.Process
}

func (s *site) forwardPortal(name string, groups ...string) *forwardedPortal {
	s.t.Helper()
	h, local := s.signIn(testbed.Person(name, groups...)), testbed.FreeAddr(s.t)
	p := &forwardedPortal{holder: h, url: "http://localhost:" + testbed.Port(local)}
	p.start = func() *testbed.Process {
		ssh := testbed.Start(s.t, s.SSH("me", h.key, "-N", "-L", local+":"+testbed.PortalTarget))
		testbed.Eventually(s.t, "ssh listens", func() bool { return testbed.Listening(local) })
		return ssh
	}
	p.ssh = p.start()
	return p
}

const (
	devGrants = `group:dev: {dial: [grafana.monitoring.svc:3000, postgres.staging.svc:5432, redis.staging.svc:6379, wiki.tools.svc:80,
  "*.preview.svc:80"]}`
	devOffers = `group:dev: {dial: [postgres.prod.svc:5432, kafka.prod.svc:9092, %s], approval: {by: [group:dba], max: 4h}}`
)

func TestPeopleAskAndApproveInTheirBrowsersByKeyboardAndWithoutAReload(t *testing.T) {
	t.Parallel()
	browser, s := startBrowser(t), newSite(t)
	s.start("--public-address", "gateway.corp.example:22")
	dana, alice := s.forwardPortal("dana", "dev"), s.forwardPortal("alice", "dba")
	asker, approver := browser.open("dana", dana.url), browser.open("alice", alice.url)
	asker.do("evaluate", "window.loadedOnce = true")
	assertContains(t, asker.text("main"), "No grant lets you reach anything", "nothing more that you can ask for", "You have no request")
	asker.checkLooks("empty")

	s.apply(testbed.Allows("dev", devGrants), testbed.Allows("prod", devOffers, s.db.Addr))
	asker.waitText("#targets", "wiki.tools.svc:80 dana@corp.example@gateway.corp.example")
	asker.waitText("#targets", "For up to 4h, with approval from group:dba")

	t.Log("asking, with a mistake first")
	const reason = `<img src=x onerror="window.ran=1"> & "more"`
	asker.do("press", "/")
	asker.do("type", s.db.Addr)
	for !strings.Contains(asker.do("evaluate", "document.activeElement.ariaLabel"), "Ask for") && asker.steps < 200 {
		asker.do("press", "Tab")
	}
	asker.do("press", "Enter")
	asker.do("type", reason)
	asker.do("press", "Tab")
	asker.do("type", "5h")
	asker.do("press", "Enter")
	asker.waitText("#notice", "may be asked for 4h at most")
	asker.do("press", "Home")
	asker.do("press", "Delete")
	asker.do("type", "2")
	asker.do("press", "Enter")
	asker.waitText("#requests", "pending")

	t.Log("approving, while another request arrives")
	approver.waitText("#waiting", "dana@corp.example asks for "+s.db.Addr+" for 2h "+reason)
	approver.fill("#waiting input[name=reason]", "go ahead")
	approver.do("press", "Enter") // it must not approve
	dana.MustRun("request kafka.prod.svc:9092 --reason replay the orders topic", "")
	approver.waitText("#waiting", "replay the orders topic")
	approver.assert("[document.title, document.activeElement.value, window.ran].join()", "(2) postern,go ahead,")
	approver.checkLooks("approver")
	dana.AssertRefused(s.db.Addr)
	// The second half of a double click comes as soon as the next request has moved up.
	approver.do("evaluate", `new MutationObserver((_, observer) => {
  observer.disconnect(); document.querySelector("#waiting .primary").click() }).observe(waiting.parentNode, {childList: true})`)
	approver.do("press", "Tab")
	approver.do("press", "Enter")
	approver.waitText("#requests", "approved by alice@corp.example")
	stream := s.reachDB(dana.Client)
	s.Stdout.WaitFor(`"event":"request-approved"`, `"reason":"go ahead"`)
	testbed.Eventually(t, "the list takes answers again", func() bool {
		return approver.do("evaluate", "performance.now() - shiftedAt > 1000") == "true"
	})
	approver.do("click", "#waiting button[formaction='/reject']")
	asker.waitText("#requests", "was rejected by alice@corp.example")
	asker.waitText("#connections", s.db.Addr)

	t.Log("the copied command is the one that ls gives the port of")
	asker.do("clipboard", "")
	asker.do("click", "[data-name]:not([hidden]) [data-copy]")
	asker.waitText("#notice", "Copied")
	port := strings.Fields(strings.Split(dana.MustRun("ls", ""), "\n")[1])[1]
	asker.assert("navigator.clipboard.readText()", fmt.Sprintf("ssh -N -L %s:%s dana@corp.example@gateway.corp.example", port, s.db.Addr))
	asker.do("click", "#requests form button")
	stream.WaitClosed()

	t.Log("losing the forward, and signing out")
	dana.ssh.Kill()
	asker.waitText("#offline", "lost its connection")
	dana.ssh = dana.start()
	testbed.Eventually(t, "the page resumes", func() bool { return asker.text("#offline") == "" })
	asker.assert("window.loadedOnce", "true")
	asker.do("follow", "#sign-out")
	assertContains(t, asker.text("main"), "Signed out", "ssh -L 8400:postern:80 me@gateway.corp.example")
	dana.ssh.Wait()
}

// TestThePortalWorksWithoutScriptsAndWithManyTargets also takes the README's picture.
func TestThePortalWorksWithoutScriptsAndWithManyTargets(t *testing.T) {
	t.Parallel()
	browser, s := startBrowser(t), newSite(t)
	s.apply(testbed.Allows("dev", devGrants), testbed.Allows("prod", devOffers, "search.prod.svc:9200"),
		testbed.Allows("dba", "group:dba: {dial: [backups.prod.svc:443], expires: %s}", time.Now().Add(3*time.Hour).Format(time.RFC3339)))
	s.start("--public-address", "gateway.corp.example:22")
	dana, alice := s.forwardPortal("dana", "dev"), s.forwardPortal("alice", "dev", "dba")
	dana.MustRun("request postgres.prod.svc:5432 --for 2h --reason Find the order that was charged twice", "")
	alice.MustRun("request kafka.prod.svc:9092 --reason Replay the orders topic", "")
	page := browser.open("alice", alice.url)
	page.checkLooks("overview")

	plain := tab{browser, "plain"}
	plain.do("scripts", "off")
	plain.do("open", alice.url)
	plain.do("follow", "#waiting button.primary")
	assertContains(t, dana.MustRun("ls", ""), "by the approval")

	var many []string
	for i := range 500 {
		many = append(many, fmt.Sprintf("service-%d.%s.svc:8080", i, strings.Repeat("team", 1+i%15)))
	}
	s.apply(testbed.Allows("many", "group:dev: {dial: [%s]}", strings.Join(many, ", ")))
	page.waitText("#targets", "service-499.")
	page.checkLooks("many")
	page.fill("#search", "SERVICE-49 8080")
	page.assert(`document.querySelectorAll("[data-name]:not([hidden])").length`, "11")
	page.do("type", "x")
	page.assert(`document.querySelector("#no-match").hidden`, "false")
}

func TestAnotherPageOnLocalhostCannotUseReadOrFrameThePortal(t *testing.T) {
	t.Parallel()
	browser, s := startBrowser(t), newSite(t)
	s.apply(testbed.Allows("prod", devOffers, s.db.Addr))
	s.start()
	dana, alice := s.signIn(testbed.Person("dana", "dev")), s.forwardPortal("alice", "dba")
	id := strings.TrimSpace(dana.MustRun("request "+s.db.Addr+" --reason x", ""))
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><iframe src=%[1]q></iframe>
<form method="post" action="%[1]s/approve"><input name="id" value=%[2]q><button>Go</button></form>`, alice.url, id)
	}))
	t.Cleanup(other.Close)

	page := browser.open("other", strings.Replace(other.URL, "127.0.0.1", "localhost", 1))
	assertContains(t, page.do("errors", ""), "frame-ancestors")
	page.assert(fmt.Sprintf(`fetch(%q).then(() => "read", () => "refused")`, alice.url), "refused")
	const post = `fetch("%s/approve", {method: "POST", mode: "no-cors", body: new URLSearchParams({id: %q})}).catch(() => 0)`
	page.do("evaluate", fmt.Sprintf(post, alice.url, id))
	page.do("follow", "button")
	assertContains(t, page.text("main"), "cannot be loaded or used by another one")
	assertContains(t, dana.AssertRefused(s.db.Addr), "is waiting")
}
