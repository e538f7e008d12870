package cli

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// In servicesText, web and alias have the same pod behind them, and far is a namespace that the gateway does not follow.
const servicesText = `
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: db, labels: {access: dev}},
 spec: {clusterIP: 10.96.0.1, selector: {app: web}, ports: [{name: http, port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: alias, namespace: db},
 spec: {clusterIP: 10.96.0.2, selector: {app: web}, ports: [{name: http, port: 81}, {name: admin, port: 82}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: pg, namespace: db, labels: {access: dev}},
 spec: {clusterIP: None, selector: {app: pg}, ports: [{name: pg, port: 5432}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: out, namespace: db, labels: {access: out}},
 spec: {type: ExternalName, externalName: example.com, ports: [{port: 443}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: wiki, namespace: gate}, spec: {clusterIP: 10.96.0.3, ports: [{port: 443}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: shop, namespace: far}, spec: {clusterIP: 10.96.0.4, ports: [{port: 80}]}}
`

func endpointSlice(owner, portName string, port int32, ip string) *discoveryv1.EndpointSlice {
	labels := map[string]string{discoveryv1.LabelServiceName: owner, discoveryv1.LabelManagedBy: service.WrittenByKubernetes}
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: owner, Namespace: "db", Labels: labels},
		Ports:      []discoveryv1.EndpointPort{{Name: &portName, Port: &port}},
		Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{ip}, Hostname: new(owner + "-0")}},
	}
}

// following returns the report of a replica that follows its own namespace and others.
func following(namespaces ...string) report.Report {
	return report.Report{Pod: "one", Settings: configmap.Settings{Services: catalog.PodScope("gate", "", namespaces)}}
}

func leaseOf(r report.Report) *coordinationv1.Lease {
	lease := replica(0)
	lease.Name, lease.Annotations[report.Annotation] = r.Pod, r.Encode()
	return lease
}

// A serviceCase is a cluster with the Services above, in which nina has one entry.
type serviceCase struct {
	entry, keyOptions string
	// hidden are the resources that the caller may not list.
	hidden string
	// replicas default to one that follows db.
	replicas []report.Report
}

func (c serviceCase) site(t *testing.T) *site {
	objects := []runtime.Object{
		configMap("keys", configmap.Authorized, map[string]string{
			"user": "nina", "groups": "dev", "authorized_keys": c.keyOptions + " " + publicKeyLine,
		}),
		configMap("team", configmap.Allows, map[string]string{"allows": "nina: {" + c.entry + "}"}),
		endpointSlice("web", "http", 8080, "10.1.0.1"), endpointSlice("alias", "http", 8080, "10.1.0.1"),
		endpointSlice("pg", "pg", 6432, "10.1.0.2"),
	}
	file := manifest.Reader{LabelKey: "none", Types: []manifest.Type{manifest.Service}}.Parse("", []byte(servicesText))
	succeed(t, file.Err)
	for _, object := range file.Objects {
		objects = append(objects, object.(runtime.Object))
	}
	if c.replicas == nil {
		c.replicas = []report.Report{following("db")}
	}
	for _, r := range c.replicas {
		objects = append(objects, leaseOf(r))
	}
	s := newSite(t, "east", objects...)
	for resource := range strings.FieldsSeq(c.hidden) {
		s.client.PrependReactor("list", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(corev1.Resource(resource), "", errors.New("no"))
		})
	}
	return s
}

const (
	devSelector = `services: [{namespace: db, selector: access=dev}]`
	both        = "services endpointslices"
)

var firstRelease = []report.Report{{Pod: "old"}}

func unreadable(namespace string) []report.Report {
	r := following("db")
	r.Unreadable = []service.Unreadable{{Namespace: namespace, Resource: "services", Cause: "forbidden"}}
	return []report.Report{r}
}

func TestCanIAgreesWithTheGatewayAndSaysWhatItCouldNotSee(t *testing.T) {
	for _, c := range []struct {
		serviceCase
		target  string
		allowed bool
		depends string
	}{
		{serviceCase{entry: "dial: [web.db.svc:80]"}, "web.db:80", true, ""},
		{serviceCase{entry: "dial: [web.db.svc:80]"}, "10.96.0.1:80", true, ""},
		{serviceCase{entry: "dial: [web.db.svc:80]"}, "svc/web.db:http", true, ""},
		{serviceCase{entry: "dial: [wiki:443]"}, "svc/wiki", true, ""},
		{serviceCase{entry: "dial: [10.96.0.4:80]"}, "shop.far.svc:80", true, ""},
		{serviceCase{entry: "dial: [shop.far.svc:80]"}, "10.96.0.4:80", false, ""},
		{serviceCase{entry: devSelector}, "web.db:80", true, ""},
		{serviceCase{entry: devSelector}, "pg-0.pg.db.svc:6432", true, ""},
		{serviceCase{entry: devSelector}, "alias.db:81", false, ""},
		{serviceCase{entry: `dial: ["*:*"], deny: ["web.db:*"]`}, "alias.db.svc:81", false, ""},
		{serviceCase{entry: `dial: ["*:*"], deny: ["web.db:*"]`}, "10.1.0.1:8080", false, ""},
		{serviceCase{entry: `dial: ["*.svc:*"]`}, "example.com:443", false, ""},
		{serviceCase{entry: `dial: ["*.svc:*"]`}, "shop.far:80", true, ""},
		{serviceCase{entry: "dial: [web.db.svc:80]", keyOptions: `permitopen="web.db:80"`}, "web.db.svc:80", false, ""},

		{serviceCase{entry: "dial: [web.db.svc:80]", replicas: firstRelease}, "web.db:80", false, ""},
		{serviceCase{entry: "dial: [web.db:80], " + devSelector, replicas: firstRelease}, "web.db:80", false, ""},
		{serviceCase{entry: devSelector, replicas: []report.Report{}}, "web.db:80", true, ""},
		{serviceCase{entry: devSelector, replicas: unreadable("db")}, "web.db:80", false, ""},
		{serviceCase{entry: devSelector, replicas: unreadable("db"), hidden: both}, "web.db:80", false, ""},
		{serviceCase{entry: `dial: ["*:*"], deny: ["web.db:*"]`, replicas: unreadable("db")}, "192.0.2.1:22", false, ""},

		{serviceCase{entry: devSelector, hidden: both}, "web.db:80", false, "the Service db/web, which could not be read: allowed if"},
		{serviceCase{entry: devSelector, hidden: "endpointslices"}, "web.db:80", true, "hand-made endpoints"},
		{serviceCase{entry: devSelector, hidden: both}, "10.96.0.1:80", false, "is the ClusterIP"},
		{serviceCase{entry: "dial: [web.db.svc:80]", hidden: both}, "10.96.0.1:80", false, "is the ClusterIP"},
		{serviceCase{entry: "dial: [pg.db.svc:6432]", hidden: both}, "pg-0.pg.db.svc:6432", false, "opened by pg.db.svc:6432"},
		{serviceCase{entry: `dial: ["*:*"], deny: ["web.db:*"]`, hidden: both}, "10.1.0.1:8080", true, "covered by web.db:*"},
		{serviceCase{entry: "dial: [web.db:80], deny: [10.1.0.1:8080]", hidden: "endpointslices"}, "web.db:80", true, "covered by 10.1.0.1"},
		{serviceCase{entry: `dial: ["*:*"], when: 'target.namespace != "db"'`, hidden: both}, "10.96.0.1:80", true, "reads which Service"},
		{serviceCase{entry: `dial: ["*.svc:*"]`, hidden: both}, "shop.far:80", false, "far/shop, which could not be read: allowed if it exists"},

		{serviceCase{entry: "dial: [web.db.svc:80]", hidden: both}, "web.db:80", true, ""},
		{serviceCase{entry: "dial: [web.db.svc:80]", hidden: both}, "alias.db:81", false, ""},
		{serviceCase{entry: "dial: [web.db.svc:80]", hidden: both}, "10.96.0.1:22", false, ""},
		{serviceCase{entry: "dial: [web.db.svc:80]", hidden: both}, "127.0.0.1:80", false, ""},
		{serviceCase{entry: devSelector, hidden: both}, "example.com:443", false, ""},
		{serviceCase{entry: devSelector + `, deny: ["web.db.svc:*"]`, hidden: both}, "web.db:80", false, ""},
		{serviceCase{entry: `dial: ["*.svc:*"]`, hidden: both}, "www.example.com:443", false, ""},
	} {
		s := c.site(t)
		err := Query{Source: Source{Cluster: s.cluster}, Output: "json"}.CanI(t.Context(), s.console(""), "nina", c.target)
		var a catalog.Answer
		if json.Unmarshal([]byte(s.out.String()), &a) != nil {
			t.Fatalf("%+v: %v", c, err)
		}
		depends := strings.Join(a.Depends, "; ")
		if a.Allowed != c.allowed || !strings.Contains(depends, c.depends) || (depends == "") != (c.depends == "") {
			t.Errorf("%+v:\ngot %+v", c, a)
		}
	}
}

func TestWhoCanFindsThoseWhoMustTypeAnotherSpelling(t *testing.T) {
	for _, c := range []struct {
		serviceCase
		target, want string
	}{
		{serviceCase{entry: "dial: [web.db.svc:80]", keyOptions: `permitopen="web.db:80"`}, "web.db.svc:80", "allowed as web.db:80"},
		{serviceCase{entry: "dial: [web.db.svc:80]", keyOptions: `permitopen="10.96.0.1:80"`}, "svc/web.db", "allowed as 10.96.0.1:80"},
		{serviceCase{entry: `dial: ["*:80"], when: 'target.host.endsWith("local")'`}, "web.db:80", "as web.db.svc.cluster.local:80"},
		{serviceCase{entry: "dial: [shop.far.svc:80]", keyOptions: `permitopen="shop.far.svc:80"`, hidden: both}, "shop.far:80", " maybe "},
		{serviceCase{entry: devSelector, hidden: both}, "web.db.svc:80", " maybe "},
		{serviceCase{entry: `dial: ["*.svc:*"]`}, "example.com:443", ""},
		{serviceCase{entry: `dial: ["*:*"], deny: ["*.svc:*"]`}, "gone.far.svc:80", ""},
		{serviceCase{entry: `dial: ["gone.far.:80"]`}, "gone.far.svc:80", ""},
	} {
		s := c.site(t)
		succeed(t, Query{Source: Source{Cluster: s.cluster}}.WhoCan(t.Context(), s.console(""), c.target))
		assertPrinted(t, &s.out, c.want)
	}
}

func TestAHintSaysWhyASimilarNameIsAnotherTarget(t *testing.T) {
	s := serviceCase{entry: "dial: [web.db.svc:80]"}.site(t)
	assertFails(t, Query{Source: Source{Cluster: s.cluster}}.CanI(t.Context(), s.console(""), "nina", "web:80"), ErrNo.Error())
	assertPrinted(t, &s.out, "did you mean web.db.svc:80? A name with no dot is in the gateway's namespace, gate")
}

func TestRevokeTreatsSpellingsAsOneAndSaysWhatRemains(t *testing.T) {
	dev := edit.Selection{Namespace: "db", Selector: "access = dev"}
	devPort := edit.Selection{Namespace: "db", Selector: "access=dev", Ports: []string{"http"}}
	for _, c := range []struct {
		serviceCase
		target    string
		selection edit.Selection
		removed   bool
		warning   string
	}{
		{serviceCase{entry: "dial: [web.db.svc.cluster.local:80]"}, "web.db.svc:80", edit.Selection{}, true, ""},
		{serviceCase{entry: "dial: [web.db:80]", hidden: both}, "svc/web.db", edit.Selection{}, true, ""},
		{serviceCase{entry: "dial: [gone.db.svc:80]"}, "gone.db:80", edit.Selection{}, true, ""},
		{serviceCase{entry: "dial: [wiki:443]"}, "svc/wiki", edit.Selection{}, true, ""},
		{serviceCase{entry: `dial: ["*.db.svc.cluster.local:*", web.db:80], ` + devSelector}, "*.db.svc:*", edit.Selection{}, true, ""},
		{serviceCase{entry: "dial: [example.com:443]"}, "*.svc:*", edit.Selection{}, false, ""},
		{serviceCase{entry: `dial: ["web.db.:80"]`}, "web.db.svc:80", edit.Selection{}, false, ""},
		{serviceCase{entry: "dial: [web.db:80]", replicas: firstRelease}, "web.db.svc:80", edit.Selection{}, false, ""},
		{serviceCase{entry: `dial: ["*.svc.cluster.local:*"]`}, "web.db.svc:80", edit.Selection{}, false, "can still dial *.svc.cluster.local:*"},
		{serviceCase{entry: "dial: [10.96.0.1:80]"}, "web.db:80", edit.Selection{}, false, "web.db.svc:80 through 10.96.0.1:80"},
		{serviceCase{entry: "dial: [10.96.0.4:80]"}, "shop.far:80", edit.Selection{}, false, "shop.far:80 through 10.96.0.4:80"},
		{serviceCase{entry: "dial: [web.db:80]"}, "10.96.0.1:80", edit.Selection{}, false, "through web.db:80"},
		{serviceCase{entry: devSelector}, "svc/web.db", edit.Selection{}, false, "can still dial web.db.svc:80 through {namespace: db"},
		{serviceCase{entry: devSelector}, "svc/alias.db", edit.Selection{}, false, ""},
		{serviceCase{entry: devSelector + ", deny: [web.db:80]"}, "svc/web.db", edit.Selection{}, false, ""},
		{serviceCase{entry: devSelector, hidden: both}, "web.db:80", edit.Selection{}, false, "depends on the Service db/web"},
		{serviceCase{entry: devSelector, hidden: both}, "svc/web.db", edit.Selection{}, false, "Services that could not be listed"},
		{serviceCase{entry: devSelector, hidden: both}, "svc/wiki", edit.Selection{}, false, ""},
		{serviceCase{entry: devSelector + ", expires: 2999-01-01T00:00:00Z"}, "", dev, true, ""},
		{serviceCase{entry: "services: {namespace: db, selector: access=dev, ports: http}"}, "", devPort, true, ""},
		{serviceCase{entry: devSelector}, "", devPort, false, "can still dial the Services {namespace: db"},
		{serviceCase{entry: `services: [{namespace: db, selector: "*"}]`}, "", dev, false, `through {namespace: db, selector: "*"}`},
		{serviceCase{entry: "dial: [web.db:80]", hidden: both}, "", dev, false, "Services that could not be listed"},
		{serviceCase{entry: devSelector}, "", edit.Selection{}, true, ""},
	} {
		t.Run(c.entry+" "+c.target, func(t *testing.T) {
			s := c.site(t)
			change := Change{Cluster: s.cluster, Selection: c.selection}
			if c.target != "" {
				change.Targets = []string{c.target}
			}
			succeed(t, change.Revoke(t.Context(), s.console(""), nina))
			if c.removed {
				assertPrinted(t, &s.out, "configmap/team deleted")
			} else {
				assertPrinted(t, &s.out, "nothing to change")
			}
			assertPrinted(t, &s.err, c.warning)
			if strings.Count(s.err.String(), "\n") > 1 {
				t.Errorf("one grant has several warnings:\n%s", &s.err)
			}
		})
	}
}

func TestGrantExpandsServicesAndWarnsOfThoseThatDoNotExist(t *testing.T) {
	for _, c := range []struct{ hidden, target, written, warning, failure string }{
		{target: "svc/wiki", written: "wiki.gate.svc:443"},
		{target: "service/Web.db", written: "web.db.svc:80"},
		{target: "svc/alias.db:admin", written: "alias.db.svc:82"},
		{target: "web.db:http", written: "web.db:80"},
		{target: "pg.db.svc", written: "pg.db.svc:6432"},
		{target: "svc/shop.far", written: "shop.far.svc:80"},
		{target: "example.com:443", written: "example.com:443"},
		{target: "www.example.com:443", written: "www.example.com:443"},
		{target: "out.db.svc:8443", written: "out.db.svc:8443"},
		{target: "web.db.svc:80-90", written: "web.db.svc:80-90"},
		{target: "weeb.db.svc:80", written: "weeb.db.svc:80", warning: "there is no Service db/weeb (did you mean web.db.svc?)"},
		{target: "shoop.far:80", written: "shoop.far:80", warning: "did you mean shop.far.svc?"},
		{target: "web:80", written: "web:80", warning: "there is no Service gate/web (did you mean web.db.svc?)"},
		{target: "web.db:8080", written: "web.db:8080", warning: "has no TCP port 8080 (it has http=80)"},
		{target: "svc/alias.db", failure: "needs a port: the Service db/alias has http=81, admin=82"},
		{target: "svc/web.db:htp", failure: "has no TCP port htp"},
		{target: "svc/weeb.db", failure: "did you mean web.db.svc?"},
		{target: "svc/a.b.c.d:80", failure: "names no Service"},
		{target: "example.com", failure: "has no port"},
		{hidden: both, target: "svc/weeb.db:80", written: "weeb.db.svc:80"},
		{hidden: both, target: "svc/web.db", failure: "needs a port number"},
		{hidden: "endpointslices", target: "svc/pg.db", failure: "is headless"},
	} {
		t.Run(c.target, func(t *testing.T) {
			s := serviceCase{hidden: c.hidden}.site(t)
			err := Change{Cluster: s.cluster, Writing: Writing{DryRun: true}, Targets: []string{c.target}}.Grant(t.Context(), s.console(""), nina)
			if c.failure != "" {
				assertFails(t, err, c.failure)
				return
			}
			succeed(t, err)
			assertPrinted(t, &s.out, `dial: ["`+c.written+`"]`)
			assertPrinted(t, &s.err, c.warning)
		})
	}
}

func TestGrantWarnsOfASelectorThatOpensNothing(t *testing.T) {
	for _, c := range []struct {
		serviceCase
		selection edit.Selection
		warning   string
	}{
		{serviceCase{}, edit.Selection{Namespace: "db", Selector: "access in (dev,ops)", Ports: []string{"http"}}, ""},
		{serviceCase{}, edit.Selection{Selector: "access=dev"}, "picks no Service in gate"},
		{serviceCase{}, edit.Selection{Namespace: "db", Selector: "access=out"}, "opens nothing in db"},
		{serviceCase{}, edit.Selection{Namespace: "db", Selector: "access=dev", Ports: []string{"ssh"}}, "opens nothing in db"},
		{serviceCase{}, edit.Selection{Namespace: "far", Selector: "*"}, "until the gateway follows the Services of far"},
		{serviceCase{hidden: both}, edit.Selection{Namespace: "db", Selector: "*"}, "cannot tell what the selector picks"},
		{serviceCase{replicas: unreadable("db")}, edit.Selection{Namespace: "db", Selector: "*"}, "while the gateway cannot read"},
		{serviceCase{replicas: append(firstRelease, following("db"))}, edit.Selection{Namespace: "db", Selector: "*"}, "as invalid: old"},
	} {
		s := c.site(t)
		for range 2 {
			succeed(t, Change{Cluster: s.cluster, Selection: c.selection}.Grant(t.Context(), s.console(""), nina))
			assertPrinted(t, &s.err, c.warning)
			s.assertConfigMaps(3)
		}
	}
}

func TestServicesAreListedByNamespaceIfAllCannotBe(t *testing.T) {
	s := serviceCase{entry: devSelector, replicas: []report.Report{following("*")}}.site(t)
	s.client.PrependReactor("list", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		return action.GetNamespace() == "", nil, apierrors.NewForbidden(corev1.Resource("any"), "", errors.New("no"))
	})
	succeed(t, Query{Source: Source{Cluster: s.cluster}}.CanI(t.Context(), s.console(""), "nina", "10.96.0.1:80"))
	assertPrinted(t, &s.err, "")
}

func TestAFailedListDoesNotStopARevocation(t *testing.T) {
	s := serviceCase{entry: "dial: [web.db:80]"}.site(t)
	s.failOnce("list", "services", errors.New("connection reset"))
	succeed(t, Change{Cluster: s.cluster, Targets: []string{"web.db.svc:80"}}.Revoke(t.Context(), s.console(""), nina))
	assertPrinted(t, &s.out, "configmap/team deleted")
	assertPrinted(t, &s.err, "to list services in namespace db: connection reset")
}

func TestCompletionContinuesTheFormThatWasBegun(t *testing.T) {
	source := Source{Cluster: serviceCase{}.site(t).cluster}
	for typed, want := range map[string]string{
		"w": "web.db.svc:80 wiki.gate.svc:443", "svc/w": "svc/web.db:80 svc/wiki:443", "alias.db:a": "alias.db:admin", "sh": "shop.far.svc:80",
	} {
		if got := strings.Join(source.Targets(t.Context(), typed), " "); got != want {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}

func TestStatusExplainsEachFollowedNamespace(t *testing.T) {
	r := following("db", "ops", "pay")
	r.BrokenWatches = map[configmap.Kind]string{"endpointslices/ops": "timeout"}
	r.Unreadable = slices.Concat(unreadable("db")[0].Unreadable, unreadable("gate")[0].Unreadable)
	s := serviceCase{entry: `deny: ["web.db.svc:*", "shop.far.svc:*"]`, replicas: []report.Report{r}}.site(t)
	succeed(t, Status(t.Context(), s.console(""), s.cluster, ""))
	for _, want := range []string{
		`db +Unreadable +replica one cannot read services: forbidden`,
		`gate +ByNameOnly +note: replica one cannot read services: forbidden`,
		`ops +Stale +replica one has a broken watch of endpointslices: timeout`,
		`pay +Followed\n`,
	} {
		if !regexp.MustCompile(want).MatchString(s.out.String()) {
			t.Errorf("no %s in:\n%s", want, &s.out)
		}
	}
	succeed(t, Status(t.Context(), s.console(""), s.cluster, "json"))
	assertPrinted(t, &s.out, `shop.far.svc:*\" holds by name only`)
}
