package access

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A cluster is a table with Services, and a resolver that knows them. The gateway is in the namespace gw, and follows db too.
type cluster struct {
	*fixture
	dns map[string][]netip.Addr // by absolute name, or by the typed name of a host outside the cluster
}

func newCluster(allows string) *cluster {
	c := &cluster{fixture: withUsers("ann"), dns: map[string][]netip.Addr{}}
	scope := service.NewScope("", service.PodSearchList("gw", ""))
	scope.Own, scope.Required = "gw", []string{"db"}
	c.SetScope(scope)
	c.dns["example.com"], c.dns["example.com."], c.dns["www.example.com"] = ips("192.0.2.1"), ips("192.0.2.1"), ips("192.0.2.2")
	c.dns["alias.example.org"] = ips("10.96.0.1")
	c.dns["web.far.svc.cluster.local."] = ips("10.96.9.9") // in a namespace that is not followed
	c.add("db/web", "10.96.0.1", "access=dev", "http:80:8080 admin:81:8081", "10.1.0.1", "10.1.0.2")
	c.add("db/twin", "10.96.0.2", "", "http:90:8080", "10.1.0.2")
	c.add("db/pg", "None", "access=dev", "pg:5432:5432", "10.1.0.5", "10.1.0.6")
	c.add("db/dual", "10.96.0.3 fd00:96::3", "", ":80:80", "10.1.0.7", "fd00:1::7")
	c.add("gw/wiki", "10.96.0.4", "", ":80:80", "10.1.0.8")
	return c.allow(allows)
}

func ips(texts ...string) (all []netip.Addr) {
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func nameOf(text string) service.Name {
	namespace, name, _ := strings.Cut(text, "/")
	return service.Name{Namespace: namespace, Name: name}
}

// equality stands in for Kubernetes' selectors, which the catalog's tests cover.
func equality(text string) (LabelSelector, error) {
	key, value, found := strings.Cut(text, "=")
	if !found {
		return nil, errors.New("no operator")
	}
	return func(labels map[string]string) bool { return labels[key] == value }, nil
}

func (c *cluster) allow(text string) *cluster {
	entries, problems := ParseAllows(document("grants", AllowsKey, text), AllowsOptions{Scope: c.Scope(), ParseSelector: equality})
	c.SetAllows("grants", entries, func(string) {})
	c.note(problems)
	return c
}

// add makes a Service with a pod selector, and a slice of the same name. Each port is NAME:PORT:TARGET. The pods are NAME-0 and so on.
func (c *cluster) add(text, clusterIPs, label, ports string, endpoints ...string) {
	name := nameOf(text)
	key, value, _ := strings.Cut(label, "=")
	svc := &service.Service{Name: name, Labels: map[string]string{key: value}, Backing: service.Pods, Headless: clusterIPs == "None"}
	slice := &service.Slice{Service: name, Writer: service.WrittenByKubernetes}
	for port := range strings.FieldsSeq(ports) {
		parts := strings.Split(port, ":")
		number, _ := address.Port(parts[1])
		target, _ := address.Port(parts[2])
		svc.Ports = append(svc.Ports, service.Port{Name: parts[0], Number: number})
		slice.Ports = append(slice.Ports, service.Port{Name: parts[0], Number: target})
	}
	for i, ip := range ips(endpoints...) {
		endpoint := service.Endpoint{IP: ip, Ready: true}
		if svc.Headless {
			endpoint.Hostname = fmt.Sprint(name.Name, "-", i)
			c.dns[c.names.Ref(name, endpoint.Hostname).Full] = []netip.Addr{ip}
		}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	slices.SortFunc(slice.Endpoints, func(a, b service.Endpoint) int { return a.IP.Compare(b.IP) })
	if !svc.Headless {
		svc.ClusterIPs = ips(strings.Fields(clusterIPs)...)
	}
	c.SetService(name, svc, NobodyAffected)
	c.SetSlice(name, slice, NobodyAffected)
	c.dns[c.names.Ref(name, "").Full] = c.Resolve(c.names.Ref(name, ""))
}

func (c *cluster) editService(name string, affected Affected, edit func(*service.Service)) {
	svc := *c.LookupService(nameOf(name))
	edit(&svc)
	c.SetService(svc.Name, &svc, affected)
}

func (c *cluster) editSlice(name string, affected Affected, edit func(*service.Slice)) {
	slice := *c.slices.only(name)
	slice.Endpoints, slice.Ports = slices.Clone(slice.Endpoints), slices.Clone(slice.Ports)
	edit(&slice)
	c.SetSlice(nameOf(name), &slice, affected)
}

// dial takes the steps of the broker. It returns the request as it would be admitted.
func (c *cluster) dial(target string) (Request, Verdict) {
	login, _ := NewLogin("ann", key("ann"), office)
	req := Request{Login: login, Action: Dial}
	req.Target, _ = address.Parse(target)
	verdict := c.Decide(req, noon)
	if verdict.Unresolved() {
		req.LookedUp = verdict.Lookup
		for _, fallback := range verdict.Fallbacks {
			if c.dns[req.LookedUp] == nil {
				req.LookedUp = fallback
			}
		}
		req.Resolved = c.dns[req.LookedUp]
		if req.Resolved == nil && verdict.Outcome == AllowedByName && verdict.IfService != nil {
			return req, *verdict.IfService
		}
		if req.Resolved == nil {
			verdict.Reason = cmp.Or(verdict.Reason, "no such host")
			return req, verdict
		}
		verdict = c.Decide(req, noon)
	}
	if verdict.Allowed() {
		req.Dialled = verdict.Addresses[0]
	}
	return req, verdict
}

func (c *cluster) expect(t *testing.T, refusal string, targets ...string) {
	t.Helper()
	for _, target := range targets {
		_, verdict := c.dial(target)
		if verdict.Allowed() != (refusal == allowed) || !strings.Contains(verdict.ClientReason(), refusal) {
			t.Errorf("%s: allowed=%t, reason %q; want refusal %q", target, verdict.Allowed(), verdict.ClientReason(), refusal)
		}
	}
}
