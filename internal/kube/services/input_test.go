package services

import (
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/postern-dev/postern/internal/dataplane/broker/brokertest"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/service"
)

var (
	web       = service.Name{Namespace: "db", Name: "web"}
	clusterIP = netip.MustParseAddr("10.96.0.1")
	forbidden = apierrors.NewForbidden(corev1.Resource("services"), "", errors.New("no Role"))
)

type object = feed.Object[service.Name, service.Service]

// A site is a State in which alice may dial the Service web, and an input that the test feeds.
type site struct {
	*feed.Input[service.Name, service.Service]
	state *enforce.State
	table *brokertest.Table
}

func newSite(t *testing.T) *site {
	table := brokertest.NewTable("alice")
	table.State.SetScope(service.Scope{Domain: "cluster.local", Required: []string{"db"}})
	table.Allow("alice: {dial: [web.db.svc.cluster.local:80]}")
	in := newInput(table.State, "services", "db", logr.Discard(), feed.InputConfig[service.Name, service.Service]{
		Set: (*access.Table).SetService, Cause: func(name service.Name) string { return "Service " + name.String() },
	})
	go in.Run(t.Context())
	return &site{in, table.State, table}
}

func webAt(ip netip.Addr) object {
	return object{Name: web, Value: &service.Service{Name: web, ClusterIPs: []netip.Addr{ip}}}
}

func (s *site) list(objects ...object) {
	s.Listing()
	s.Replace(objects, "")
	synctest.Wait()
}

func (s *site) fail(err error) {
	s.Listing()
	s.Broken(err)
	synctest.Wait()
}

// open admits a stream to the ClusterIP, and returns where its cut is stored.
func (s *site) open(t *testing.T) *enforce.Cut {
	t.Helper()
	login, _ := access.NewLogin("alice", s.table.Key.PublicKey(), netip.Addr{})
	request := access.Request{Login: login, Action: access.Dial, Target: address.Address{Host: clusterIP.String(), Port: 80},
		Dialled: clusterIP}
	var cut enforce.Cut
	if _, verdict := s.state.Admit(request, func(c enforce.Cut) { cut = c }); !verdict.Allowed() {
		t.Fatal(verdict.Reason)
	}
	return &cut
}

func TestNothingIsAdmittedBeforeServicesAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.fail(errors.New("connection refused"))
		if s.state.Synced() == nil {
			t.Error("the State is synced without the Services")
		}
		s.list()
		if err := s.state.Synced(); err != nil {
			t.Error(err)
		}
	})
}

func TestAChangeThatOnlyAListShowsCutsTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for what, after := range map[string][]object{"deleted": nil, "made again": {webAt(clusterIP.Next())}} {
			s := newSite(t)
			s.list(webAt(clusterIP))
			cut := s.open(t)
			if s.list(webAt(clusterIP)); cut.Reason != "" {
				t.Errorf("an equal list cuts: %s", cut.Reason)
			}
			if s.list(after...); cut.Change != "Service db/web" {
				t.Errorf("%s: the cut is %+v", what, *cut)
			}
		}
	})
}

func TestANamespaceWithoutRightsDoesNotKeepTheGatewayClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.fail(forbidden)
		if err := s.state.Synced(); err != nil || s.state.Table().Reads("db") {
			t.Errorf("synced: %v, readable: %t", err, s.state.Table().Reads("db"))
		}
		s.list(webAt(clusterIP))
		if cut := s.open(t); cut.Reason != "" || !s.state.Table().Reads("db") {
			t.Error("the namespace is still unreadable after a list")
		}
	})
}

func TestOnlyALastingLossOfRightsCutsAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.list(webAt(clusterIP))
		cut := s.open(t)
		// An API server restarts twice, and refuses requests while it starts.
		for range 2 {
			s.fail(errors.New("connection refused"))
			time.Sleep(time.Hour)
			s.fail(forbidden)
			time.Sleep(5 * time.Second)
			s.fail(forbidden)
		}
		if cut.Reason != "" {
			t.Fatalf("cut early: %s", cut.Reason)
		}
		time.Sleep(5 * time.Second)
		s.fail(forbidden)
		s.Update(webAt(clusterIP), "") // from the old watch
		synctest.Wait()
		if cut.Reason == "" || s.state.Table().LookupService(web) != nil {
			t.Errorf("the cut is %+v, and the table has %v", *cut, s.state.Table().LookupService(web))
		}
	})
}
