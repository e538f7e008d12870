package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
)

// importing returns a gateway that dials east, and serves the import "a" of what east offers: db.x and web.x.
func importing(origin string) *Snapshot {
	s := &Snapshot{
		Gateway:  &Installation{Namespace: "gate", ServiceName: "postern"},
		Settings: configmap.Settings{LabelKey: configmap.DefaultLabelKey, Namespace: "gate"},
		ConfigMaps: []*corev1.ConfigMap{
			labelled("a", configmap.Service, map[string]string{"peer": "east", "peer_service": origin}),
			labelled("east", configmap.Peer, map[string]string{
				"user": "east", "hops": "ssh://west@east:22?host_key=SHA256:Jm3xUoS0cH0V7d1GkXw8m1yq3o5C2bTt9rLZ4nEaP6s",
			}),
		},
		imported: importedObjects{read: true, services: map[types.NamespacedName]*corev1.Service{}},
	}
	for _, pod := range []string{"one", "two"} {
		r := Replica{Report: enforcing(pod, "5")}
		r.Version, r.Leader, r.Ports = report.Version, pod == "one", report.Ports{20000, 20001}
		r.Peers = []report.Peer{{Name: "east", Dials: true, Up: true}}
		s.Replicas = append(s.Replicas, r)
	}
	ports, stored := []service.Port{{Number: 80}}, &s.imported.stored
	stored.Offers = map[string]service.Offer{"east": {Services: []service.Offered{
		{Namespace: "x", Name: "db", Ports: ports}, {Namespace: "x", Name: "web", Ports: ports},
	}}}
	sources := catalog.FromConfigMaps(s.ConfigMaps, s.Settings).ImportSources()
	sources.Offers = stored.Offers
	mirrors, _ := sources.Mirrors()
	stored.Ports = stored.Ports.Assign(mirrors, imports.Constraints{Range: imports.DefaultPorts}, time.Now())
	gateway := discovery.Gateway{Service: types.NamespacedName{Namespace: "gate", Name: "postern"}}
	objects, _ := discovery.Build(gateway, stored.Ports.Serve(mirrors).Imports)
	for _, o := range objects {
		s.imported.services[types.NamespacedName{Namespace: "gate", Name: o.Service.Name}] = o.Service
	}
	return s
}

func TestTheConditionsOfAPeerAndOfItsImports(t *testing.T) {
	db := types.NamespacedName{Namespace: "gate", Name: "db"}
	fail := func(s *Snapshot, path string) {
		s.Replicas[0].Failures = []configmap.Problem{{ConfigMap: "a", Place: configmap.Place{Path: path}, Cause: "no"}}
	}
	for name, c := range map[string]struct {
		change func(*Snapshot)
		want   string // the reasons of an exact import, of one with a * (and a + for each warning), and of the peer
	}{
		"enforced":             {func(*Snapshot) {}, "Enforced Enforced Enforced"},
		"one link is down":     {func(s *Snapshot) { s.Replicas[1].Peers[0].Up = false }, "Enforced Enforced LinkDown"},
		"every link is down":   {func(s *Snapshot) { s.Replicas[0].Peers, s.Replicas[1].Peers = nil, nil }, "NoLink NoLink LinkDown"},
		"no offer":             {func(s *Snapshot) { s.imported.stored.Offers = nil }, "NoOffer NoOffer Enforced"},
		"an empty offer":       {func(s *Snapshot) { s.imported.stored.Offers["east"] = service.Offer{} }, "NotOffered Enforced+ Enforced"},
		"no Service yet":       {func(s *Snapshot) { delete(s.imported.services, db) }, "Pending Pending Enforced"},
		"a Service of old":     {func(s *Snapshot) { s.imported.services[db].Spec.Ports[0].TargetPort.IntVal++ }, "Pending Pending Enforced"},
		"another's Service":    {func(s *Snapshot) { s.imported.services[db].Labels = nil }, "NameTaken Enforced+ Enforced"},
		"a write fails":        {func(s *Snapshot) { fail(s, "gate/db") }, "Failing Enforced+ Enforced"},
		"a Lease write fails":  {func(s *Snapshot) { fail(s, "") }, "Failing Failing Enforced"},
		"no port yet":          {func(s *Snapshot) { s.imported.stored.Ports = imports.Ledger{} }, "Pending Pending Enforced"},
		"nothing listens":      {func(s *Snapshot) { s.Replicas[0].Ports, s.Replicas[1].Ports = nil, nil }, "NotServed NotServed Enforced"},
		"no leader":            {func(s *Snapshot) { s.Replicas[0].Leader = false }, "NoLeader NoLeader Enforced"},
		"the Leases are amiss": {func(s *Snapshot) { s.imported.storedErr = errors.New("no") }, "NotSeen NotSeen Enforced"},
		"a failure that the report has no room for": {func(s *Snapshot) {
			fail(s, "gate/web")
			s.Replicas[0].Omitted = 1
			delete(s.imported.services, db)
		}, "Failing Enforced++ Enforced"},
		"a replica of the last release": {func(s *Snapshot) {
			delete(s.Replicas[1].Enforced, configmap.Peer)
			s.Replicas[1].Problems = []configmap.Problem{{ConfigMap: "a", Cause: "unknown data key"}}
		}, "OldReplica OldReplica OldReplica"},
	} {
		exact, matching := importing("db.x"), importing("*.x")
		c.change(exact)
		c.change(matching)
		one, all := exact.Status(time.Now()), matching.Status(time.Now())[0]
		warnings := strings.Repeat("+", len(all.Warnings))
		got := fmt.Sprint(one[0].Enforced().Reason, " ", all.Enforced().Reason, warnings, " ", one[1].Enforced().Reason)
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestExportsThatAReportOnlyCountsAreDerivedOrCounted(t *testing.T) {
	s := importing("db.x")
	s.Settings.Services = catalog.PodScope("gate", "", nil)
	s.ConfigMaps = append(s.ConfigMaps, labelled("grant", configmap.Allows, map[string]string{
		"allows": `east: {services: [{namespace: gate, selector: "*"}]}`,
	}))
	s.Replicas[0].Peers[0].Offered, s.Replicas[0].Peers[0].OfferedNotListed = []string{"gate/a"}, 2
	if p := s.Peers(time.Now())[0]; len(p.Exports) != 1 || p.ExportsNotListed != 2 || len(p.Unseen) != 1 {
		t.Errorf("with no Service listed, got %+v", p)
	}

	s.Inventory.ServicesListed, s.Inventory.SlicesListed = catalog.Namespaces{"gate"}, catalog.Namespaces{"gate"}
	for _, name := range []string{"a", "b", "c"} {
		spec := corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 80}}}
		s.Inventory.AddService(&corev1.Service{ObjectMeta: named(name), Spec: spec})
	}
	if p := s.Peers(time.Now())[0]; len(p.Exports) != 3 || p.ExportsNotListed != 0 || p.Unseen != nil {
		t.Errorf("with the Services listed, got %+v", p)
	}
}

func TestAWaitDoesNotExpectPeersOfAReplicaThatKnowsNone(t *testing.T) {
	replicas := importing("db.x").Replicas
	delete(replicas[0].Enforced, configmap.Peer)
	_, err := checkVersions(replicas, Versions{configmap.Peer: "5"})
	assertError(t, err, "")
	_, err = checkVersions(replicas, Versions{configmap.Peer: "6"})
	assertError(t, err, "replica two")
}
