package access

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/service"
)

const noGrant, denied = "no grant allows ann", "denied by grants"

var webSpellings = []string{"web.db:80", "WEB.db.svc:80", "web.db.svc.cluster.local:80", "web.db.svc.cluster.local.:80"}

func TestAGrantOfOneSpellingCoversAllAndTheClusterIP(t *testing.T) {
	for _, granted := range append([]string{"*.db.svc:80"}, webSpellings...) {
		c := newCluster(fmt.Sprintf("ann: {dial: [%q]}", granted))
		c.expect(t, allowed, append([]string{"10.96.0.1:80"}, webSpellings...)...)
		c.expect(t, noGrant, "web:80", "web.db:81", "10.1.0.1:8080", "10.96.0.1:81", "alias.example.org:80")
		if req, verdict := c.dial("web.db.:80"); verdict.Allowed() || strings.Contains(req.LookedUp, "svc") {
			t.Errorf("%s: a name with a trailing dot was looked up as %s", granted, req.LookedUp)
		}
		if req, verdict := c.dial("web.db:80"); req.LookedUp != "web.db.svc.cluster.local." || verdict.Service != nameOf("db/web") {
			t.Errorf("%s: looked up %q, for the Service %q", granted, req.LookedUp, verdict.Service)
		}
	}
	c := newCluster("ann: {dial: [wiki:80, dual.db:80, web.far.svc:80]}")
	c.expect(t, allowed, "wiki:80", "wiki.gw.svc:80", "10.96.0.4:80", "10.96.0.3:80", "[fd00:96::3]:80", "web.far:80")
	c.expect(t, noGrant, "10.96.9.9:80")
}

func TestAGrantOfAHeadlessServiceCoversItsPodsNames(t *testing.T) {
	c := newCluster("ann: {dial: [pg.db.svc:5432, web.db.svc:8080]}")
	c.dns["10-1-0-1.web.db.svc.cluster.local."] = ips("10.1.0.1")
	c.expect(t, allowed, "pg.db:5432", "pg-0.pg.db:5432", "pg-1.pg.db.svc.cluster.local:5432")
	c.expect(t, noGrant, "10.1.0.5:5432", "pg-0.pg.db:22", "10-1-0-1.web.db:8080")

	c.allow("ann: {dial: [pg-0.pg.db.svc:5432]}")
	c.expect(t, allowed, "pg-0.pg.db:5432")
	c.expect(t, noGrant, "pg-1.pg.db:5432", "pg.db:5432")
}

func TestADenialHoldsForEveryWayToAService(t *testing.T) {
	for _, deny := range []string{"web.db:80", "web.db.svc:*", "web.db.svc.cluster.local:80", "w*.svc:80"} {
		c := newCluster(fmt.Sprintf(`ann: {dial: ["*:*"], deny: [%q]}`, deny))
		c.dns["10-1-0-1.db.pod.cluster.local"] = ips("10.1.0.1")
		c.expect(t, denied, webSpellings...)
		c.expect(t, denied, "10.96.0.1:80", "alias.example.org:80", "10.1.0.1:8080", "10-1-0-1.db.pod.cluster.local:8080", "twin.db:90")
		c.expect(t, allowed, "10.1.0.1:9999", "10.1.0.1:80", "dual.db:80", "example.com:80", "www.example.com:80")
	}
	c := newCluster(`ann: {dial: ["*:*"], deny: ["pg.db:*", "dual.db:80", "web.db:81"]}`)
	c.expect(t, denied, "pg-0.pg.db:22", "10.1.0.6:5432", "[fd00:96::3]:80", "[fd00:1::7]:80", "10.1.0.1:8081")
	c.expect(t, allowed, "web.db:80", "10.1.0.1:8080")
}

func TestADenialHoldsByNameInANamespaceThatIsNotFollowed(t *testing.T) {
	for _, deny := range []string{"web.far.svc:80", "web.far.svc.cluster.local:*", "*.svc:*", "*.cluster.local:80"} {
		c := newCluster(fmt.Sprintf(`ann: {dial: ["*:*"], deny: [%q]}`, deny))
		c.expect(t, denied, "web.far:80", "web.far.svc:80", "web.far.svc.cluster.local.:80")
		c.expect(t, allowed, "10.96.9.9:80", "example.com:80", "www.example.com:80")
	}
}

func TestAHostOutsideTheClusterIsNotTakenForAService(t *testing.T) {
	c := newCluster(`ann: {dial: ["*.svc:80", "*.cluster.local:81", example.com.svc:82, "*.example.com:83"], deny: ["example.com:83"]}`)
	c.expect(t, noGrant, "example.com:80", "www.example.com:81")
	c.expect(t, "no such host", "example.com:82")
	c.expect(t, allowed, "www.example.com:83", "web.far:80")

	c.allow("ann: {dial: [example.com.:80]}").add("com/example", "10.96.0.9", "", ":80:80")
	c.expect(t, noGrant, "example.com.svc:80", "10.96.0.9:80")
	if req, verdict := c.dial("example.com:80"); !verdict.Allowed() || req.Dialled != ips("192.0.2.1")[0] {
		t.Errorf("a grant with a trailing dot leads to %s: %s", req.Dialled, verdict.Reason)
	}
}

func TestALocalPodThatCapturesASpellingIsNotTheService(t *testing.T) {
	c := newCluster("ann: {dial: [db-0.db:80]}")
	c.add("db/db-0", "10.96.0.9", "", ":80:80")
	c.expect(t, allowed, "db-0.db.svc:80")
	c.add("gw/db", "None", "", ":80:80", "10.1.0.9")
	c.expect(t, noGrant, "db-0.db.svc:80", "10.96.0.9:80")
	if req, _ := c.dial("db-0.db:80"); req.Dialled != ips("10.1.0.9")[0] {
		t.Errorf("the name leads to %s", req.Dialled)
	}
}

func TestADenialOfAnAddressRefusesTheServicesThatLeadThere(t *testing.T) {
	c := newCluster(`ann: {dial: ["*.db.svc:*"], deny: ["10.1.0.1:8080", "10.1.0.6/32:*", "*:8081"]}`)
	c.expect(t, denied, "web.db:80", "10.96.0.1:80", "pg.db:5432", "pg-1.pg.db:5432")
	c.expect(t, allowed, "web.db:81", "twin.db:90", "pg-0.pg.db:5432")
}

func TestNoSpellingBypassesACondition(t *testing.T) {
	c := newCluster(`ann: {dial: ["web.*:80"], when: 'target.host != "web.db.svc"'}`)
	c.expect(t, "is false", "web.db.svc:80")
	c.expect(t, allowed, "web.db:80")

	c.allow(`ann: {dial: [web.db.svc:80], when: 'target.host != "web.db.svc"'}`)
	c.expect(t, "is false", webSpellings...)

	c.allow(`ann: {dial: ["*:*"], when: 'target.service != "web" && target.namespace != "gw"'}`)
	c.expect(t, "is false", append([]string{"10.96.0.1:80", "alias.example.org:80", "web.far:80", "wiki:80"}, webSpellings...)...)
	c.expect(t, allowed, "twin.db:90", "example.com:80")
	c.dns["alias.far.svc.cluster.local."] = ips("10.96.0.1") // an ExternalName
	c.expect(t, "is false", "alias.far:80")

	c.allow(`ann: {dial: ["*.db.svc:5432"], when: '!target.host.startsWith("pg-0.")'}`)
	c.expect(t, "is false", "pg-0.pg.db:5432", "pg-0.pg.db.svc:5432", "pg-0.pg.db.svc.cluster.local:5432")

	c.allow(`ann: {dial: ["*:*"], when: 'target.service == ""'}`)
	c.expect(t, allowed, "example.com:80", "www.example.com:80", "192.0.2.1:80")
	c.expect(t, "is false", "web.far:80", "pg-0.pg.db:5432")
}

func TestAnExpiredGrantOfTheTypedSpellingHidesNoOther(t *testing.T) {
	c := newCluster("ann: {dial: [web.db.svc:80]}")
	c.fixture.allow("old", "ann: {dial: [web.db:80], expires: 2020-01-01T00:00Z}")
	c.expect(t, allowed, "web.db:80")
}

func TestPermitopenStaysLiteral(t *testing.T) {
	c := newCluster("ann: {dial: [web.db.svc:80]}")
	c.authorize("ann-key", UserKey, "ann", AuthorizedKeysKey, `permitopen="web.db:80" `+line("ann"))
	c.expect(t, allowed, "web.db:80")
	c.expect(t, "permitopen", "web.db.svc:80", "web.db.svc.cluster.local:80")
	c.expect(t, noGrant, "10.96.0.1:80")
}

const selectDev = `ann: {services: [{namespace: db, selector: "access=dev"}]}`

func TestASelectorOpensTheLabelledServices(t *testing.T) {
	c := newCluster(selectDev)
	c.expectProblem(t, "")
	c.expect(t, allowed, append([]string{"10.96.0.1:81", "pg.db:5432", "pg-1.pg.db.svc:5432"}, webSpellings...)...)
	c.expect(t, noGrant, "twin.db:90", "10.1.0.1:8080", "wiki:80", "nothing.db:80")
	c.expect(t, "the Service db/web has no TCP port 82 (it has 80, 81)", "web.db:82")
	c.expect(t, "the Service db/pg has no TCP port 22", "pg-0.pg.db:22")

	c.allow(`ann: {services: {namespace: DB, selector: "*", ports: [HTTP, 5000-6000]}}`)
	c.expect(t, allowed, "web.db:80", "twin.db:90", "pg.db:5432")
	c.expect(t, noGrant, "web.db:81", "dual.db:80")

	c.allow(`ann: {services: [{namespace: db, selector: "*"}], when: 'target.host != "web.db.svc"'}`)
	c.expect(t, noGrant, append([]string{"10.96.0.1:80"}, webSpellings...)...)
	c.expect(t, allowed, "twin.db:90")
}

func TestAHeadlessServiceIsSelectedAtItsTargetPort(t *testing.T) {
	c := newCluster(`ann: {services: [{namespace: db, selector: "access=dev", ports: http}]}`)
	c.add("db/peers", "None", "access=dev", "http:80:8080 admin:81:8081", "10.1.1.1")
	c.expect(t, allowed, "peers-0.peers.db:8080")
	c.expect(t, noGrant, "peers-0.peers.db:8081", "peers-0.peers.db:80")
}

func TestASelectorNeverPicksAServiceThatCanLeadAnywhere(t *testing.T) {
	for what, edit := range map[string]func(*cluster){
		"ExternalName": func(c *cluster) {
			c.editService("db/web", NobodyAffected, func(s *service.Service) { s.Backing = service.ExternalName })
		},
		"no selector": func(c *cluster) {
			c.editService("db/web", NobodyAffected, func(s *service.Service) { s.Backing = service.Manual })
		},
		"being deleted": func(c *cluster) {
			c.editService("db/web", NobodyAffected, func(s *service.Service) { s.Deleting = true })
		},
		"a further slice": func(c *cluster) {
			c.SetSlice(nameOf("db/extra"), &service.Slice{Service: nameOf("db/web")}, NobodyAffected)
		},
		"a forged import": func(c *cluster) {
			c.editService("db/web", NobodyAffected, func(s *service.Service) { s.Backing = service.Manual })
			c.editSlice("db/web", NobodyAffected, func(s *service.Slice) { s.Writer = service.WrittenByPostern })
		},
	} {
		t.Run(what, func(t *testing.T) {
			c := newCluster(selectDev)
			edit(c)
			c.expect(t, noGrant, "web.db:80", "10.96.0.1:80")
			if c.Imports = map[service.Name]bool{nameOf("db/web"): true}; what == "a forged import" {
				c.expect(t, allowed, "web.db:80")
			}
		})
	}
	c := newCluster(selectDev)
	c.dns["web.db.svc.cluster.local."] = ips("192.0.2.1")
	c.expect(t, "192.0.2.1 is not an address of the Service db/web", "web.db:80")
	c.Service.ClusterIPs = ips("10.96.0.1")
	c.expect(t, "the gateway's own address", "10.96.0.1:80")
}

func TestARefusalDoesNotShowWhetherAServiceExists(t *testing.T) {
	for _, allows := range []string{
		`ann: {dial: [other:1], deny: ["*.svc:*", "web.db.svc:*"]}`,
		`ann: {dial: ["*.svc:*"], expires: 2020-01-01T00:00Z}`,
		`ann: {dial: [web.db.svc:80, pg.db.svc:5432], when: "false"}`,
		`ann: {services: [{namespace: db, selector: "*"}], expires: 2020-01-01T00:00Z}`,
		`ann: {services: [{namespace: db, selector: "*"}], when: "false"}`,
		`ann: {services: [{namespace: db, selector: "access=ops"}]}`,
	} {
		with, without := newCluster(allows), newCluster(allows)
		for _, svc := range without.Services() {
			without.SetService(svc.Name, nil, NobodyAffected)
			without.SetSlice(svc.Name, nil, NobodyAffected)
		}
		clear(without.dns)
		for _, target := range []string{"web.db:80", "web.db.svc:80", "web.db.svc:82", "10.96.0.1:80", "10.1.0.1:8080", "pg-0.pg.db:5432",
			"wiki:80"} {
			_, exists := with.dial(target)
			_, missing := without.dial(target)
			if exists.Allowed() || exists.ClientReason() != missing.ClientReason() {
				t.Errorf("%s, %s: %q if it exists, and otherwise %q", allows, target, exists.ClientReason(), missing.ClientReason())
			}
		}
	}
}

func TestANamespaceThatCannotBeReadFailsClosed(t *testing.T) {
	unreadable := func(c *cluster, namespace, cause string) {
		c.SetUnreadable(service.Unreadable{Namespace: namespace, Resource: "endpointslices", Cause: cause}, NobodyAffected)
	}
	c := newCluster(`ann: {dial: ["*:80", "192.0.2.0/24:81", example.com:82], deny: ["twin.db.svc:*"],
  services: [{namespace: db, selector: "*", ports: pg}]}`)
	unreadable(c, "db", "forbidden")
	c.expect(t, `the gateway cannot read the Services that deny "twin.db.svc:*" in grants covers`, "example.com:80", "192.0.2.1:81")
	c.expect(t, noGrant, "pg.db:5432")
	c.expect(t, allowed, "example.com:82")
	unreadable(c, "db", "")
	c.expect(t, allowed, "example.com:80", "192.0.2.1:81", "pg.db:5432")

	c.allow(`ann: {dial: ["*:80"], deny: ["wiki:*"]}`)
	unreadable(c, "db", "forbidden") // she is denied nothing there
	unreadable(c, "gw", "forbidden") // --service-namespaces does not name it
	c.expect(t, allowed, "example.com:80")
}

func TestABadItemOfServicesNamesItsPlaceAndGrantsNothing(t *testing.T) {
	for item, problem := range map[string]string{
		`{selector: "*"}`:                                "line 3: ann.services[0]: has no namespace",
		`{namespace: db}`:                                "ann.services[0]: has no selector",
		`{namespace: db, selector: ""}`:                  "ann.services[0].selector: is empty",
		`{namespace: db, selector: }`:                    "ann.services[0].selector: found nothing",
		`{namespace: db, selector: "access"}`:            `ann.services[0].selector: "access" is not a label selector`,
		`{namespace: db, selector: {access: dev}}`:       "ann.services[0].selector: found a mapping",
		`{namespace: db, selector: a=b,c=d}`:             "put quotes around a selector that contains a comma",
		`{namespace: "*", selector: "*"}`:                `ann.services[0].namespace: "*" cannot name a namespace`,
		`{namespace: db, selector: "*", ports: []}`:      "ann.services[0].ports: is empty",
		`{namespace: db, selector: "*", ports: [70000]}`: `port "70000" is not a number from 1 to 65535`,
		`{namespace: db, selector: "*", ports: ["a b"]}`: "neither the name nor the number",
		`{namespace: db, selector: "*", port: 80}`:       "ann.services[0].port: unknown field (did you mean",
		`{namespace: db, namespace: gw, selector: "*"}`:  "ann.services[0].namespace",
		`web.db.svc:80`:                                  "a Service's name belongs in dial",
	} {
		c := newCluster("ann:\n  dial: [wiki:80]\n  services: [" + item + "]")
		c.expectProblem(t, problem)
		c.expect(t, noGrant, "wiki:80", "web.db:80")
	}
	newCluster(`ann: {services: [{namespace: far, selector: "*"}]}`).expectProblem(t,
		"warning: grants nothing, because the gateway does not follow")
}

func TestAUserMayStillBeCalledServices(t *testing.T) {
	newCluster("ann: {dial: [wiki:80]}\nservices:\n").expect(t, allowed, "wiki:80")
}

func TestADenialOfAFollowedServiceGetsNoWarningOfAliases(t *testing.T) {
	newCluster(`ann: {dial: ["*:*"], deny: ["web.db:*", "*.db.svc:*", "wiki:80"]}`).expectProblem(t, "")
	newCluster(`ann: {dial: ["*:*"], deny: ["web.far.svc:*"]}`).expectProblem(t, "stops only that name")
}

func TestTheOverviewListsTheServicesThatAreOpen(t *testing.T) {
	c := newCluster(`ann: {dial: ["*.gw.svc:*"], deny: ["10.1.0.1:8081"], services: [{namespace: db, selector: "access=dev"}]}`)
	login, _ := NewLogin("ann", key("ann"), office)
	var listed []string
	for _, grant := range c.Overview(login, noon).Services {
		listed = append(listed, grant.Pattern.Text)
	}
	if got := strings.Join(listed, " "); got != "pg.db.svc:5432 web.db.svc:80 wiki.gw.svc:80" {
		t.Errorf("got %s", got)
	}
	for i := range 1100 {
		c.add(fmt.Sprint("gw/many-", i), fmt.Sprintf("10.97.%d.%d", i/256, i%256), "", ":80:80")
	}
	if o := c.Overview(login, noon); len(o.Services) != 1000 || !o.MoreServices {
		t.Errorf("of 1,100 Services, %d are listed, and more = %t", len(o.Services), o.MoreServices)
	}
}

func TestAFailureIsExplainedByTheServicesState(t *testing.T) {
	c, web, clusterIP := newCluster(""), nameOf("db/web"), ips("10.96.0.1")[0]
	if err := errors.Join(c.CheckPort(clusterIP, 80), c.ExplainFailure(web, 80), c.CheckPort(ips("10.1.0.1")[0], 8080),
		c.ExplainFailure(web, 8080)); err != nil {
		t.Error(err)
	}
	if err := c.CheckPort(clusterIP, 8080); err == nil {
		t.Error("the ClusterIP is said to serve its target port")
	}
	c.editSlice("db/web", NobodyAffected, func(s *service.Slice) { s.Endpoints[0].Ready, s.Endpoints[1].Ready = false, false })
	if err := c.ExplainFailure(web, 80); err == nil || err.Error() != "the Service db/web has no ready endpoint" {
		t.Errorf("got %v", err)
	}
}

// Rechecks are complete only if this holds.
func TestEveryChangeOfAVerdictIsReported(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	names := []string{"db/web", "db/twin", "db/pg", "db/dual"}
	pods := ips("10.1.0.1", "10.1.0.2", "10.1.0.5", "10.1.0.6", "10.1.0.7")
	changes := []func(c *cluster, name string, affected Affected){
		func(c *cluster, name string, a Affected) {
			c.editSlice(name, a, func(s *service.Slice) { s.Endpoints[0].Hostname = "renamed" })
		},
		func(c *cluster, name string, a Affected) {
			c.editService(name, a, func(s *service.Service) { s.Labels = nil })
		},
		func(c *cluster, name string, a Affected) {
			c.editService(name, a, func(s *service.Service) { s.Ports = s.Ports[1:] })
		},
		func(c *cluster, name string, a Affected) {
			c.editService(name, a, func(s *service.Service) { s.ClusterIPs, s.Headless = ips("10.96.9.9"), false })
		},
		func(c *cluster, name string, a Affected) { c.SetService(nameOf(name), nil, a) },
		func(c *cluster, name string, a Affected) { c.SetSlice(nameOf(name), nil, a) },
		func(c *cluster, name string, a Affected) {
			c.SetSlice(nameOf("db/extra"), &service.Slice{Service: nameOf(name)}, a)
		},
		func(c *cluster, name string, a Affected) {
			c.editSlice(name, a, func(s *service.Slice) { s.Ports[0].Number = 5432 })
		},
		func(c *cluster, name string, a Affected) {
			c.editSlice(name, a, func(s *service.Slice) { s.Service = nameOf(names[random.IntN(len(names))]) })
		},
		func(c *cluster, name string, a Affected) {
			c.editSlice(name, a, func(s *service.Slice) { s.Endpoints = []service.Endpoint{{IP: pods[random.IntN(len(pods))]}} })
		},
	}
	policies := []string{
		selectDev, `ann: {dial: ["*.db.svc:*"]}`, `ann: {dial: ["*:*"], deny: ["pg.db:*"]}`, `ann: {dial: ["*:*"], deny: ["dual.db:80"]}`,
		`ann: {dial: ["*:*"], deny: ["renamed.*:*"]}`,
		`ann: {dial: ["*:*"], deny: ["10.1.0.7:*", "10.1.0.1:5432"]}`, `ann: {dial: ["*:*"], when: 'target.service != "twin"'}`,
	}
	targets := []string{"web.db:80", "twin.db:90", "pg-0.pg.db:5432", "10.96.0.1:80", "10.1.0.1:5432", "10.1.0.2:80", "10.96.9.9:90"}
	cuts := 0
	for range 1000 {
		policy, change, name := policies[random.IntN(len(policies))], random.IntN(len(changes)), names[random.IntN(len(names))]
		c := newCluster(policy)
		var open []Request
		for _, target := range targets {
			if req, verdict := c.dial(target); verdict.Allowed() {
				open = append(open, req)
			}
		}
		reported := map[netip.Addr]bool{}
		changes[change](c, name, Affected{User: func(string) {}, Address: func(ip netip.Addr) { reported[ip] = true }})
		for _, ip := range slices.Collect(maps.Keys(reported)) {
			for clusterIP := range c.ClusterIPsTo(ip) {
				reported[clusterIP] = true
			}
		}
		for _, req := range open {
			if c.Decide(req, noon).Allowed() {
				continue
			}
			cuts++
			if !reported[req.Dialled] {
				t.Fatalf("under %s, change %d of %s ends %s, and is not reported", policy, change, name, req.Target)
			}
		}
	}
	if cuts < 50 {
		t.Errorf("only %d changes ended a stream", cuts)
	}
}

func TestAChangeOfAnEndpointAffectsOnlyWhatLeadsThere(t *testing.T) {
	c := newCluster(selectDev)
	var reported []string
	affected := Affected{
		User: func(user string) { reported = append(reported, user) }, Address: func(ip netip.Addr) { reported = append(reported, ip.String()) },
	}
	c.editSlice("db/web", affected, func(s *service.Slice) { s.Endpoints[0].Ready = false })
	c.editSlice("db/web", affected, func(s *service.Slice) { s.Endpoints = s.Endpoints[1:] })
	if got := strings.Join(reported, " "); got != "10.1.0.1 10.96.0.1" {
		t.Errorf("got %s", got)
	}
}

func TestADenialOfAPodHoldsForItsAddress(t *testing.T) {
	c := newCluster(`ann: {dial: ["*:*"], deny: ["pg-0.pg.db.svc:*"]}`)
	c.expect(t, denied, "pg-0.pg.db:5432", "10.1.0.5:22", "pg.db:5432")
	c.expect(t, allowed, "pg-1.pg.db:5432")
}

func TestADenialHoldsWhereverTheSearchListLeads(t *testing.T) {
	c := newCluster(`ann: {dial: ["*:*"], deny: ["kv.gw.svc:*", "web.far.svc:*"]}`)
	scope := c.Scope()
	scope.Search = append(scope.Search, "far.svc.cluster.local")
	c.SetScope(scope)
	c.SetUnreadable(service.Unreadable{Namespace: "gw", Resource: "services", Cause: "forbidden"}, NobodyAffected)
	c.dns["kv-0.kv.gw.svc.cluster.local."], c.dns["kv-0.kv"], c.dns["web"] = ips("10.1.2.1"), ips("10.1.2.1"), ips("10.96.9.9")
	c.expect(t, denied, "kv-0.kv:80", "web:80")
	c.expect(t, allowed, "example.com:80")
}

func TestANamespaceNamedLikeATopLevelDomainHidesNoHost(t *testing.T) {
	c := newCluster(`ann: {dial: ["*:*"], deny: ["*.com.svc:*"]}`)
	c.expect(t, allowed, "example.com:80", "www.example.com:80")
	c.expect(t, denied, "absent.com:80") // as it would be if there were such a Service

	c.allow("ann: {dial: [www.example.com:80]}").add("com/example", "10.96.0.9", "", ":80:80")
	c.expect(t, allowed, "www.example.com:80")
}

func TestAStreamIsNotCutForAnAddressThatItDoesNotUse(t *testing.T) {
	c := newCluster(`ann: {dial: [pg.db.svc:5432], deny: ["vault.db.svc:*"]}`)
	open, _ := c.dial("pg.db:5432")
	c.add("db/vault", "10.96.0.9", "", ":5432:5432", "10.1.0.6")
	expect(t, c.Decide(open, noon), allowed)
	c.add("db/vault", "10.96.0.9", "", ":5432:5432", open.Dialled.String())
	expect(t, c.Decide(open, noon), denied)
}

func TestTheWorkOfADecisionIsBounded(t *testing.T) {
	c := newCluster(`ann: {dial: ["*:*"], deny: ["web.db.svc:*"]}`)
	var pods []string
	for i := range 100 {
		pods = append(pods, fmt.Sprint("10.2.0.", i))
	}
	for i := range 300 {
		c.add(fmt.Sprint("db/many-", i), fmt.Sprintf("10.97.%d.%d", i/256, i%256), "", ":80:80", pods...)
	}
	c.expect(t, "too many to check the denials", "many-1.db:80")
	c.allow(`ann: {dial: ["*:*"]}`).expect(t, allowed, "many-1.db:80")
}
