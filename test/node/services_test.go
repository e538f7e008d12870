//go:build node

package node

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// A serviceSite is a gateway that follows a team's namespace, which has the Service web and the StatefulSet pg.
type serviceSite struct {
	t             *testing.T
	gateway, team *namespace
}

func newServiceSite(t *testing.T) *serviceSite {
	s := &serviceSite{t: t, gateway: newNamespace(t), team: newNamespace(t)}
	spec := strings.Replace(probeSpec("probe", "serve"), "name: probe,", "name: probe, ports: [{name: served, containerPort: 8080}],", 1)
	s.team.apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: pg}, spec: {serviceName: pg, replicas: 2,
  podManagementPolicy: Parallel, selector: {matchLabels: {app: pg}}, template: {metadata: {labels: {app: pg}}, spec: %s}}}`, spec)
	s.team.apply(`{apiVersion: v1, kind: Service, metadata: {name: pg},
  spec: {clusterIP: None, selector: {app: pg}, ports: [{name: sql, port: 8080, targetPort: served}]}}`)
	s.team.startServer("web", 80)
	s.gateway.deploy("load-balancer")
	s.team.waitRollout("statefulset/pg")

	s.team.giveRights("service-rights", s.gateway)
	s.gateway.setEnv("POSTERN_SERVICE_NAMESPACES=" + s.team.name)
	return s
}

// A visitor is a user with one SSH connection. In its targets and grants, TEAM stands for the team's namespace.
type visitor struct {
	*serviceSite
	user
	client *testbed.Client
}

func (s *serviceSite) visit(name, entry string) *visitor {
	v := &visitor{serviceSite: s, user: s.gateway.grant(name, "192.0.2.200:1")}
	v.allow(entry)
	client, err := testbed.Connect(s.t, s.gateway.nodePort(), testbed.ClientConfig(name, v.key))
	must(s.t, err)
	v.client = client
	return v
}

func (s *serviceSite) expand(text string) string {
	return strings.ReplaceAll(text, "TEAM", s.team.name)
}

// allow replaces the visitor's entry, and returns when it is enforced.
func (v *visitor) allow(entry string) {
	v.gateway.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s-entry, labels: {postern.dev/config: allows}}, data: {allows: %q}}`,
		v.name, v.name+": {"+v.expand(entry)+"}")
	v.gateway.postern("grant", v.name, fmt.Sprintf("192.0.2.200:%d", markers.Add(1)+1), "--wait")
}

var markers atomic.Int32

// open waits until a target leads to a pod, and returns a stream to it that stays open.
func (v *visitor) open(target, pod string) (stream *testbed.Stream) {
	v.user.t.Helper()
	waitFor(v.user.t, answerOf(pod), func() (answer string, err error) {
		if stream, err = v.client.TryOpen(v.expand(target)); err != nil {
			return "", err
		}
		if _, err := io.WriteString(stream, "GET / HTTP/1.1\r\nHost: probe\r\n\r\n"); err != nil {
			return "", err
		}
		response, err := http.ReadResponse(bufio.NewReader(stream), nil)
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		return string(body), err
	})
	return stream
}

func (v *visitor) refusal(target string) string {
	stream, err := v.client.TryOpen(v.expand(target))
	if err != nil {
		return err.Error()
	}
	stream.Close()
	return "it was opened"
}

func (v *visitor) assertRefused(reason string, targets ...string) {
	v.user.t.Helper()
	for _, target := range targets {
		if got := v.refusal(target); !strings.Contains(got, v.expand(reason)) {
			v.user.t.Errorf("%s: got %q, want %q", target, got, reason)
		}
	}
}

// assertCanI checks that the command agrees with what the gateway has done.
func (v *visitor) assertCanI(want bool, targets ...string) {
	v.user.t.Helper()
	for _, target := range targets {
		if output, err := try(v.gateway.posternCommand("can-i", v.name, v.expand(target))); (err == nil) != want {
			v.user.t.Errorf("can-i %s: got %q, %v", target, output, err)
		}
	}
}

func (v *visitor) waitRefused(reason, target string) {
	v.user.t.Helper()
	waitFor(v.user.t, v.expand(reason), func() (string, error) { return v.refusal(target), nil })
}

var webNames = []string{"web.TEAM:80", "web.TEAM.svc:80", "web.TEAM.svc.cluster.local:80", "web.TEAM.svc.cluster.local.:80"}

func TestServices(t *testing.T) {
	t.Parallel()
	site := newServiceSite(t)
	// The steps share a gateway, and run in order because the later ones change the Services.
	for _, step := range []struct {
		name string
		run  func(*serviceSite)
	}{
		{"a grant covers every spelling, the ClusterIP and the pods' names", (*serviceSite).testGrants},
		{"a denial covers every way to the Service", (*serviceSite).testDenials},
		{"a label opens a Service, and its removal cuts the streams", (*serviceSite).testSelector},
		{"an approval covers a labelled Service, and ends with its label", (*serviceSite).testApproval},
		{"a selector picks an import, and nothing else without a pod selector", (*serviceSite).testSelectableKinds},
		{"a stream is decided again when addresses change", (*serviceSite).testChangingAddresses},
		{"a namespace that cannot be read fails closed", (*serviceSite).testLosingRights},
	} {
		t.Run(step.name, func(t *testing.T) {
			step.run(&serviceSite{t, site.gateway.in(t), site.team.in(t)})
		})
	}
}

func (s *serviceSite) testGrants() {
	clusterIP := s.team.field("service/web", ".spec.clusterIP")
	ann := s.visit("ann", `dial: ["web.TEAM.svc:*", pg.TEAM:8080, "nothing.TEAM.svc:*"]`)
	for _, target := range append([]string{clusterIP + ":80"}, webNames...) {
		ann.open(target, "web").Close()
	}
	ann.open("pg-0.pg.TEAM:8080", "pg-0").Close()
	ann.open("pg-1.pg.TEAM.svc.cluster.local:8080", "pg-1").Close()
	ann.assertCanI(true, append([]string{clusterIP + ":80", "pg-0.pg.TEAM:8080"}, webNames...)...)
	ann.assertCanI(false, "web:80", "web.TEAM.:80")
	ann.assertRefused("no grant", "web:80", "web.TEAM.:80", s.team.field("pod/web", ".status.podIP")+":8080")
	s.gateway.waitFor(s.expand(`"target":"web.TEAM:80","configMap":"ann-entry","service":"TEAM/web","address":"`+clusterIP+`:80"`),
		"logs", "deployment/postern")

	ann.assertRefused("the Service TEAM/web has no TCP port 81 (it has 80)", "web.TEAM:81")
	s.team.expose("nothing", 80, 8080)
	ann.waitRefused("the Service TEAM/nothing has no ready endpoint", "nothing.TEAM:80")
	s.visit("stranger", "").assertRefused("no grant allows stranger to dial there", "web.TEAM:81", "nothing.TEAM:80", "absent.TEAM:80")

	ann.allow(`dial: ["*.svc:*"], when: 'target.namespace == "TEAM" && target.service != "web"'`)
	ann.open("pg-0.pg.TEAM:8080", "pg-0").Close()
	ann.assertRefused("is false", "web.TEAM:80", "kubernetes.default.svc:443")
}

func (s *serviceSite) testDenials() {
	clusterIP, podIP := s.team.field("service/web", ".spec.clusterIP"), s.team.field("pod/web", ".status.podIP")
	pgIP, dashed := s.team.field("pod/pg-1", ".status.podIP"), strings.ReplaceAll(podIP, ".", "-")
	s.team.apply(`{apiVersion: v1, kind: Service, metadata: {name: twin},
  spec: {selector: {app.kubernetes.io/name: web}, ports: [{port: 90, targetPort: 8080}]}}`)
	s.team.apply(`{apiVersion: v1, kind: Service, metadata: {name: alias},
  spec: {type: ExternalName, externalName: web.%s.svc.cluster.local}}`, s.team.name)
	ways := append([]string{clusterIP + ":80", podIP + ":8080", dashed + ".web.TEAM.svc:8080", "twin.TEAM:90", "alias.TEAM:80"}, webNames...)

	eve := s.visit("eve", `dial: ["*:*"]`)
	var streams []*testbed.Stream
	for _, target := range ways {
		streams = append(streams, eve.open(target, "web"))
	}
	eve.allow(`dial: ["*:*"], deny: ["web.TEAM.svc:*"]`)
	for _, stream := range streams {
		stream.WaitClosed()
	}
	eve.assertRefused("denied by eve-entry", ways...)
	eve.assertCanI(false, append([]string{clusterIP + ":80", podIP + ":8080", "twin.TEAM:90"}, webNames...)...)
	eve.open(pgIP+":8080", "pg-1").Close()

	eve.allow(`dial: ["*:*"], deny: [pg.TEAM:8080, "` + podIP + `:8080"]`)
	eve.assertRefused("denied by eve-entry", pgIP+":8080", "pg-0.pg.TEAM:8080", "web.TEAM:80", clusterIP+":80")

	eve.allow(`dial: ["*:*"], deny: ["*.default.svc:*"]`) // that namespace is not followed
	eve.assertRefused("denied by eve-entry", "kubernetes.default:443")
}

func (s *serviceSite) testSelector() {
	dev := s.visit("dev", "")
	s.gateway.postern("grant", "dev", "--selector", "access in (dev, all)", "--service-namespace", s.team.name, "--wait")
	dev.assertRefused("no grant", "web.TEAM:80", "pg.TEAM:8080")
	s.team.kubectl("label", "service", "web", "pg", "access=dev")
	web, pg := dev.open("web.TEAM:80", "web"), dev.open("pg-1.pg.TEAM.svc:8080", "pg-1")
	dev.ssh(s.gateway.nodePort(), "").Stdout.WaitFor(s.expand("-L 8080:pg.TEAM.svc:8080"))

	s.team.kubectl("label", "service", "web", "access-")
	web.WaitClosed()
	dev.assertRefused("no grant", "web.TEAM:80")
	dev.assertCanI(false, "web.TEAM:80")
	dev.assertCanI(true, "pg-1.pg.TEAM:8080")
	s.gateway.waitFor(s.expand(`Service TEAM/web`), "logs", "deployment/postern")
	_, err := io.WriteString(pg, "GET / HTTP/1.0\r\n\r\n")
	must(s.t, err)
	if answer := pg.WaitClosed(); !strings.Contains(answer, answerOf("pg-1")) {
		s.t.Errorf("the stream to the other Service got %q", answer)
	}
}

func (s *serviceSite) testSelectableKinds() {
	all := s.visit("all", `services: [{namespace: TEAM, selector: "*"}, {namespace: `+s.gateway.name+`, selector: "*"}]`)
	s.team.apply(`{apiVersion: v1, kind: Service, metadata: {name: manual}, spec: {ports: [{port: 80}]}}`)
	const slice = `{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: IPv4, ports: [{port: 8080}],
  metadata: {name: %[1]s-by-hand, labels: {kubernetes.io/service-name: %[1]s}}, endpoints: [{addresses: [%[2]s]}]}`
	s.team.apply(slice, "manual", s.team.field("pod/web", ".status.podIP"))
	s.gateway.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: rule, labels: {postern.dev/config: rules}},
  data: {tunnel: '[{bind: [":10001"], proxy: ["web.%s.svc:80"]}]'}}`, s.team.name)
	s.gateway.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: import, labels: {postern.dev/config: service}},
  data: {import_service_name: imported, ports: '[{port: 80, targetPort: 10001}]'}}`)
	all.open("imported:80", "web").Close()
	all.assertRefused("no grant", "manual.TEAM:80", "alias.TEAM:80")
	all.assertRefused("the gateway's own address", "postern:2222")

	twin := all.open("twin.TEAM:90", "web")
	s.team.apply(slice, "twin", "192.0.2.201")
	twin.WaitClosed()
}

func (s *serviceSite) testChangingAddresses() {
	s.team.expose("secret", 80, 8080)
	oldIP := s.team.field("service/web", ".spec.clusterIP")
	bob := s.visit("bob", `dial: ["*:*"], deny: ["secret.TEAM.svc:*"]`)
	toPod := bob.open(s.team.field("pod/pg-0", ".status.podIP")+":8080", "pg-0")
	s.team.kubectl("label", "pod", "pg-0", "app.kubernetes.io/name=secret")
	toPod.WaitClosed()
	s.team.kubectl("label", "pod", "pg-0", "app.kubernetes.io/name-")
	bob.open("pg-0.pg.TEAM:8080", "pg-0").Close()

	bob.allow(`dial: [web.TEAM.svc:80]`)
	toOldIP := bob.open(oldIP+":80", "web")
	s.team.kubectl("delete", "service", "web")
	toOldIP.WaitClosed()
	s.team.expose("web", 80, 8080)
	bob.open(s.team.field("service/web", ".spec.clusterIP")+":80", "web").Close()
}

func (s *serviceSite) testLosingRights() {
	byAddress := s.team.field("pod/pg-1", ".status.podIP") + ":8080"
	mia := s.visit("mia", `dial: ["*:8080", web.TEAM.svc:80], deny: ["secret.TEAM.svc:*"], services: [{namespace: TEAM, selector: "*"}]`)
	stream := mia.open(byAddress, "pg-1")
	binding := s.team.kubectl("create", "rolebinding", "again", "--role=postern-services", "--serviceaccount="+s.gateway.name+":postern",
		"--dry-run=client", "--output=yaml")
	s.team.kubectl("delete", "rolebinding", "postern-services")
	mia.waitRefused("the gateway cannot read the Services", byAddress)
	stream.WaitClosed()
	mia.assertRefused("no grant", "nothing.TEAM:80")
	mia.open("web.TEAM:80", "web").Close()
	waitFor(s.t, "forbidden", func() (string, error) {
		output, _ := s.gateway.posternCommand("status").CombinedOutput() // it fails, as there is a problem
		return string(output), nil
	})

	s.team.apply("%s", binding)
	mia.open(byAddress, "pg-1").Close()
}
