//go:build node

package node

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A site is a cluster with a gateway, and an application's namespace that has the same name at both sites.
type site struct {
	gateway, shop *namespace
	client        client
}

// twoSites are east, which has a node port, and west, which is behind NAT and has another cluster domain.
type twoSites struct {
	t          *testing.T
	east, west site
}

func (s site) in(t *testing.T) site {
	return site{s.gateway.in(t), s.shop.in(t), client{s.client.ns.in(t)}}
}

// name returns a name in the application's namespace, in the form that holds in every cluster domain.
func (s site) name(service string) string { return service + "." + s.shop.name + ".svc" }

func TestTwoSites(t *testing.T) {
	t.Parallel()
	sites := newTwoSites(t)
	// The steps share the link, and each builds on those before it.
	for _, step := range []struct {
		name string
		run  func(*twoSites)
	}{
		{"west can dial east, and east cannot dial west", (*twoSites).testNAT},
		{"one link carries a Service each way", (*twoSites).testBothWays},
		{"a label shares a Service, and its removal cuts the streams", (*twoSites).testSharingByLabel},
		{"a StatefulSet's pods keep their names", (*twoSites).testStatefulSet},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(&twoSites{t, sites.east.in(t), sites.west.in(t)}) }) {
			t.Log(sites.east.status(), sites.west.status())
			return
		}
	}
}

func newTwoSites(t *testing.T) *twoSites {
	east := site{gateway: newNamespace(t), shop: newNamespace(t)}
	east.install("node-port")
	second := startSecondCluster(t)
	west := site{gateway: second.createNamespace(t, "postern"), shop: second.createNamespace(t, east.shop.name)}
	west.install()

	east.shop.startServer("db", 5432)
	west.shop.startServer("api", 80)
	east.client, west.client = east.shop.startClient(), west.shop.startClient()
	east.gateway.waitReplicas("postern", 1)
	west.gateway.waitReplicas("postern", 1)
	return &twoSites{t, east, west}
}

// install starts a gateway that may offer the Services of the application's namespace, and import into it.
func (s site) install(components ...string) {
	run(s.gateway.t, s.gateway.deployCommand(components...))
	s.shop.giveRights("service-rights", s.gateway)
	s.shop.giveRights("import-rights", s.gateway)
	s.gateway.kubectl("set", "env", "deployment/postern",
		"POSTERN_SERVICE_NAMESPACES="+s.shop.name, "POSTERN_IMPORT_NAMESPACES="+s.shop.name)
}

func (s site) status() string {
	output, _ := s.gateway.posternCommand("status").CombinedOutput() // it fails if there is a problem, which is in the output
	return string(output)
}

// link runs postern link in west's network, the only one that reaches both API servers.
func (s *twoSites) link(from, to site, args ...string) (string, error) {
	s.t.Helper()
	return try(s.west.gateway.cluster.command(s.t, testbed.RepoPath("bin", "postern"), append([]string{"link",
		"--from", from.gateway.cluster.context, "--from-namespace", from.gateway.name,
		"--to", to.gateway.cluster.context, "--to-namespace", to.gateway.name}, args...)...))
}

func (s *twoSites) mustLink(from, to site, args ...string) {
	s.t.Helper()
	_, err := s.link(from, to, args...)
	must(s.t, err)
}

func (s *twoSites) testNAT() {
	// A node port of its own lets a pod be tried from both clusters.
	open := func(at site, pod string) string {
		at.shop.kubectl("expose", "pod", pod, "--name=open", "--type=NodePort", "--port=8080")
		return "http://" + net.JoinHostPort(at.shop.cluster.nodeIP, at.shop.field("service/open", ".spec.ports[0].nodePort"))
	}
	inEast, inWest := open(s.east, "db"), open(s.west, "api")
	s.west.client.waitAnswer(inEast, "db")
	s.west.client.waitAnswer(inWest, "api")
	// That is how the router's rejection reads.
	if output, err := try(s.east.client.probe("get", inWest)); err == nil || !strings.Contains(err.Error(), "no route to host") {
		s.t.Errorf("east dialled west, and got %q, %v", output, err)
	}
	s.east.client.waitNoName(s.east.name("api"))
	s.west.client.waitNoName(s.west.name("db"))
}

func (s *twoSites) testBothWays() {
	s.mustLink(s.east, s.west, "db."+s.east.shop.name)
	s.mustLink(s.west, s.east, "api."+s.west.shop.name)
	s.west.client.waitAnswer("http://db.postern.svc.second.test:5432", "db")
	s.east.client.waitAnswer("http://api."+s.east.gateway.name+".svc.cluster.local", "api")
	// Each end shows a link as a login of the other.
	for _, at := range []*namespace{s.east.gateway, s.west.gateway} {
		if open := at.postern("who", "--output=json"); strings.Count(open, `"type": "login"`) != 1 {
			s.t.Errorf("the gateway in %s should have one link:\n%s", at.cluster.context, open)
		}
	}
}

// The side that dials has the Services here, and the other side has them in the next step.
func (s *twoSites) testSharingByLabel() {
	from, to := s.west, s.east
	const service = `{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app.kubernetes.io/name: api}, ports: [%s]}}`
	const web, admin = "{name: web, port: 80, targetPort: 8080}", "{name: admin, port: 81, targetPort: 8080}"
	for _, name := range []string{"cart", "search", "db"} { // the other site has a db of its own
		from.shop.apply(service, name, web)
	}
	s.mustLink(from, to, from.shop.name, "--selector", "share=east", "--into", to.shop.name)
	assertConfigMapsUntouched := []func(){from.gateway.watchVersions("configmaps"), to.gateway.watchVersions("configmaps")}
	assertOwnUntouched := to.shop.watchVersions("service/db")
	assertOwnSlicesUntouched := to.shop.watchVersions("endpointslices", "--selector=kubernetes.io/service-name=db")

	from.shop.kubectl("label", "service", "db", "search", "share=east")
	to.client.waitAnswer("http://"+to.name("search"), "api")
	to.client.waitNoName(to.name("cart"))
	from.shop.kubectl("label", "service", "cart", "share=east")
	to.client.waitAnswer("http://"+to.name("cart"), "api")
	cart, search := to.client.hold(to.name("cart")+":80", "api"), to.client.hold(to.name("search")+":80", "api")

	from.shop.apply(service, "cart", web+", "+admin)
	to.client.waitAnswer("http://"+to.name("cart")+":81", "api")
	if !cart.Running() {
		s.t.Fatalf("a new port ended a stream to the old one: %s", cart.Stdout)
	}

	from.shop.kubectl("label", "service", "cart", "share-")
	cart.Stdout.WaitFor("ended", "connection reset")
	to.client.waitNoName(to.name("cart"))
	if !search.Running() {
		s.t.Errorf("a stream to another Service ended: %s", search.Stdout)
	}

	to.client.waitAnswer("http://"+to.name("db")+":5432", "db")
	assertOwnUntouched()
	assertOwnSlicesUntouched()
	if status := to.status(); !strings.Contains(status, "NameTaken") || strings.Contains(status, "NotOffered") {
		s.t.Errorf("status should say that the name db is taken, and that this site's db is still offered:\n%s", status)
	}
	for _, assertUntouched := range assertConfigMapsUntouched {
		assertUntouched()
	}
}

func (s *twoSites) testStatefulSet() {
	from, to := s.east, s.west
	const headless = `{apiVersion: v1, kind: Service, metadata: {name: web-h},
  spec: {clusterIP: None, selector: {app: web}, ports: [{name: web, port: 8080}]}}`
	member := strings.Replace(probeSpec("probe", "serve"), "name: probe,", fmt.Sprintf(`name: probe,
    env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}, {name: ADVERTISED, value: "$(POD).%s:8080"}],
    readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 1},`,
		from.name("web-h")), 1)
	from.shop.apply(headless)
	from.shop.apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: {serviceName: web-h, replicas: 2,
  podManagementPolicy: Parallel, selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: %s}}}`, member)
	nameOf := func(pod string) string { return pod + "." + to.name("web-h") }
	waitPods := func(at site, pods ...string) {
		for _, pod := range pods {
			at.client.waitAnswer("http://"+nameOf(pod)+":8080", pod)
		}
	}
	waitPods(from, "web-0", "web-1")
	assertServicesUntouched := from.shop.watchVersions("services")
	assertSlicesUntouched := from.shop.watchVersions("endpointslices")

	// The name is taken at first.
	to.shop.apply(headless)
	assertOwnUntouched := to.shop.watchVersions("service/web-h")
	output, err := s.link(from, to, "web-h."+from.shop.name, "--into", to.shop.name)
	if err == nil || !strings.Contains(err.Error(), "exists and is not the gateway's") {
		s.t.Errorf("link did not refuse the name of a user's Service: %q, %v", output, err)
	}
	assertOwnUntouched()
	to.shop.kubectl("delete", "service/web-h")

	s.mustLink(from, to, "web-h."+from.shop.name, "--into", to.shop.name)
	waitPods(to, "web-0", "web-1")
	assertSlicesUntouched()
	to.client.waitAnswer("http://"+nameOf("web-0")+".second.test.:8080", "web-0")

	// A client asks any member for its address, as those of Kafka and MongoDB do.
	advertised := run(s.t, to.client.probe("get", "http://"+to.name("web-h")+":8080/advertised"))
	pod, _, _ := strings.Cut(advertised, ".")
	to.client.waitAnswer("http://"+advertised, pod)

	first := to.client.hold(nameOf("web-0")+":8080", "web-0")
	from.shop.kubectl("scale", "statefulset/web", "--replicas=3")
	waitPods(to, "web-2", "web-1", "web-0")

	from.shop.kubectl("exec", "web-1", "--", "touch", "/dev/shm/unready")
	to.client.waitNoName(nameOf("web-1"))
	waitPods(to, "web-0", "web-2")
	from.shop.kubectl("exec", "web-1", "--", "rm", "/dev/shm/unready")
	waitPods(to, "web-1")

	from.shop.kubectl("scale", "statefulset/web", "--replicas=1")
	to.client.waitNoName(nameOf("web-1"))
	to.client.waitNoName(nameOf("web-2"))
	waitPods(to, "web-0")
	if !first.Running() {
		s.t.Errorf("a stream to the pod that stayed has ended: %s", first.Stdout)
	}
	assertServicesUntouched()
}
