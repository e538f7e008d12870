package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/postern-dev/postern/test/testbed"
)

// The exporter's domain is not cluster.local in any of these tests.

func TestALabelSharesAServiceAndItsRemovalEndsThat(t *testing.T) {
	whicheverDials(t, func(t *testing.T, east, west *sharingSite) {
		east.Start()
		west.Start()
		private := testbed.PodService("db", map[string]string{"team": "shop"}, 7000)
		private.Annotations = map[string]string{"postern.dev/world-ports": "p7000"}
		db, web := east.create(private), east.create(testbed.PodService("web", shared, 7000))
		bystander := west.reach("web", 7000, web)
		if west.objects.service("db") != nil {
			t.Fatal("a Service without the label is shared")
		}

		east.edit("db", func(s *corev1.Service) { s.Labels["shared"] = "yes" })
		stream, imported := west.reach("db", 7000, db), west.objects.service("db")
		for key := range maps.Keys(private.Annotations) {
			if imported.Annotations[key] != "" || imported.Labels["team"] != "" {
				t.Errorf("the import has the labels %v and the annotations %v", imported.Labels, imported.Annotations)
			}
		}
		east.edit("db", func(s *corev1.Service) { s.Spec.Ports = testbed.PodService("", nil, 7000, 7001).Spec.Ports })
		west.reach("db", 7001, strings.Replace(db, ":7000", ":7001", 1))
		stream.AssertAlive()

		freed := west.targetPort("db")
		east.edit("db", func(s *corev1.Service) { delete(s.Labels, "shared") })
		assertReset(t, stream)
		west.objects.waitGone("db")
		bystander.AssertAlive()
		east.Replicas()[0].Stdout.WaitFor(`"event":"cut"`, `"user":"west"`, "/db")

		west.reach("next", 7000, east.create(testbed.PodService("next", shared, 7000)))
		if _, backend, err := west.Replicas()[0].Open(t, freed); err == nil {
			t.Errorf("the freed port leads to %s", backend)
		}

		was := west.objects.service("web")
		east.edit("web", func(s *corev1.Service) { s.Spec.Ports = testbed.PodService("", nil, 7001).Spec.Ports })
		west.reach("web", 7001, strings.Replace(web, ":7000", ":7001", 1))
		assertSameService(t, was, west.objects.service("web"))
	})
}

func TestEitherSideCanEndTheSharingByItsOwnConfigMaps(t *testing.T) {
	whicheverDials(t, func(t *testing.T, east, west *sharingSite) {
		east.Start("--fast-links=false")
		west.Start()
		db := east.create(testbed.PodService("db", shared, 7000))
		for _, c := range []struct {
			end, restore func()
		}{
			{func() { east.Delete(t, "for-west") }, func() { east.offerTo(west) }},
			{func() { east.Apply(t, testbed.Allows("lock", "west: {locked: true}")) }, func() { east.Delete(t, "lock") }},
			{func() { west.Apply(t, testbed.Allows("lock", "east: {locked: true}")) }, func() { west.Delete(t, "lock") }},
			{func() { west.Delete(t, "from-east") }, func() { west.Apply(t, testbed.ImportFrom("from-east", east.Site, "*")) }},
			{func() { east.Delete(t, "west") }, func() {}}, // its key, or the peer
		} {
			stream := west.reach("db", 7000, db)
			c.end()
			assertReset(t, stream)
			c.restore()
		}
	})
}

func TestADialledSiteReachesOnlyWhatItIsGrantedAndItsPinIsNoLogin(t *testing.T) {
	t.Parallel()
	east, west := newSharingPair(t, true)
	exporter := east.Start()
	west.Start()
	east.create(testbed.PodService("secret", nil, 7000))
	named := testbed.ImportFrom("named", east.Site, "secret")
	named.Data["ports"] = "[{port: 7000}]"
	west.Apply(t, named)
	testbed.Eventually(t, "the stream is refused", func() bool {
		ready, port := west.endpoints("secret", 7000, west.Replicas())
		if ready != nil {
			if _, backend, err := ready[0].Open(t, port); err == nil {
				t.Fatalf("a Service that is not granted answers from %s", backend)
			}
		}
		return exporter.Stdout.Contains(`"event":"denial"`, `"user":"west"`, "secret.")
	})

	conn, err := exporter.Island.TryDial("127.0.0.1:2222")
	must(t, err)
	if _, err := testbed.ConnectOver(t, conn, testbed.ClientConfig("west", west.Key)); err == nil {
		t.Error("the pinned host key has logged in")
	}
}

func TestPortsAreTheSameAtEveryReplicaAndAnOutageOrARestartWritesNothing(t *testing.T) {
	whicheverDials(t, func(t *testing.T, east, west *sharingSite) {
		east.Start()
		first := west.Start()
		backends := map[string]string{}
		for _, name := range []string{"c", "b", "a"} { // so that the order of names would give other ports
			backends[name] = east.create(testbed.PodService(name, shared, 7000))
			west.reach(name, 7000, backends[name])
		}
		var were []*corev1.Service
		for name := range backends {
			were = append(were, west.objects.service(name))
		}
		writes := func() []string {
			return slices.DeleteFunc(west.Log.Writes("services", "leases"), func(write string) bool {
				return strings.Contains(write, "leases") && !strings.Contains(write, "-offer-") && !strings.Contains(write, "-import-ports")
			})
		}
		before := len(writes())

		east.SetDown(true)
		west.SetDown(true)
		west.objects.waitImported("a", "p7000:7000")
		west.Stop(first)
		second := west.Start()
		west.waitReported(second.IP, `"leader":true`)
		east.SetDown(false)
		west.SetDown(false)
		west.Start()
		for _, was := range were {
			west.reach(was.Name, 7000, backends[was.Name])
			if now := west.objects.service(was.Name); now.ResourceVersion != was.ResourceVersion {
				t.Errorf("the Service %s was written again", was.Name)
			}
		}
		if written := writes()[before:]; len(written) > 0 {
			t.Errorf("the gateway wrote %q", written)
		}

		leases := west.Cluster.Client.CoordinationV1().Leases(west.Name)
		must(t, leases.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "postern.dev/imports-of"}))
		settle(east, west)
		for _, was := range were {
			west.reach(was.Name, 7000, backends[was.Name])
			if now := west.objects.service(was.Name); now.ResourceVersion != was.ResourceVersion {
				t.Errorf("the Service %s was written again when the Leases were deleted", was.Name)
			}
		}
	})
}

func TestARollingRestartOfEitherSiteLosesNoConnection(t *testing.T) {
	whicheverDials(t, func(t *testing.T, east, west *sharingSite) {
		const delay = "--shutdown-delay=2s"
		oldEast, oldWest := east.Start(delay), west.Start(delay)
		db := east.create(testbed.PodService("db", shared, 7000))
		west.reach("db", 7000, db).Close()
		all := []*testbed.SiteReplica{oldWest, west.Start(delay)}
		east.Start(delay)

		done := make(chan struct{})
		var client sync.WaitGroup
		defer client.Wait()
		defer close(done)
		client.Go(func() {
			for {
				ready, port := west.endpoints("db", 7000, all)
				if ready == nil {
					t.Error("the Service has no ready endpoint")
					return
				}
				for _, replica := range ready {
					stream, backend, err := replica.Open(t, port)
					if err != nil || backend != db {
						t.Errorf("at %s: got %q and %v", replica.IP, backend, err)
						return
					}
					stream.Close()
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
		east.Stop(oldEast)
		west.Stop(oldWest)
		settle(east, west)
	})
}

func TestAnOfferTakesNoNameThatExistsAndIsNotOfferedOn(t *testing.T) {
	t.Parallel()
	east, west := newSharingPair(t, false)
	north := newSharingSite(t, "north")
	north.Dials(west.Site)
	north.offerTo(west)
	west.Apply(t, testbed.Allows("for-north", `north: {services: [{namespace: %s, selector: "*"}]}`, west.Name))
	north.Apply(t, testbed.ImportFrom("from-west", west.Site, "*"))
	east.Start()
	west.Start("--ferry-compat", "--label-key", testbed.LabelKey)
	north.Start()

	own := west.objects.createService("own", nil, corev1.ServicePort{Port: 80})
	ferrys := west.objects.createService("ferrys", map[string]string{"generated.ferryproxy.io": "ferry-tunnel"}, corev1.ServicePort{Port: 80})
	west.Apply(t, testbed.Import("by-hand", "by-hand", testbed.ImportPort("", 80, 10001)))
	west.objects.waitImported("by-hand", ":80")
	for _, name := range []string{"own", "ferrys", "by-hand"} {
		east.create(testbed.PodService(name, shared, 7000))
	}
	db := east.create(testbed.PodService("db", shared, 7000))
	stream := west.reach("db", 7000, db)

	west.Apply(t, testbed.ImportFrom("a-from-north", north.Site, "*")) // its name sorts first
	north.create(testbed.PodService("other", shared, 7000))
	northsDB := testbed.PodService("db", shared, 7000)
	if north.objects.service("db") != nil {
		t.Fatal("an import was offered on")
	}
	north.create(northsDB)
	settle(north, west)
	west.reach("db", 7000, db)
	stream.AssertAlive()
	west.objects.assertUntouched(own, ":80")
	west.objects.assertUntouched(ferrys, ":80")
	west.objects.waitImported("by-hand", ":80")
	west.waitReported("/own exists and is not this gateway's")

	north.reach("wests", 7000, west.create(testbed.PodService("wests", nil, 7000)))
	if north.objects.service("by-hand") != nil {
		t.Error("an import was offered on")
	}
}

func TestAChosenPortGoesToNoRuleAndNoOtherImport(t *testing.T) {
	t.Parallel()
	east, west := newSharingPair(t, false)
	west.Apply(t, testbed.Rules("earlier", `[{bind: [":20000"], proxy: ["10.1.0.9:7001"]}]`))
	east.Start()
	importer := west.Start("--import-ports", "20000-20001")
	db := east.create(testbed.PodService("db", shared, 7000))
	west.objects.waitImported("db", "p7000:7000 -> "+importer.IP+":20001")
	stream := west.reach("db", 7000, db)

	west.Apply(t, testbed.Rules("later", `[{bind: [":20001"], proxy: ["10.1.0.9:7001"]}]`),
		testbed.Import("by-hand", "by-hand", testbed.ImportPort("", 80, 20001)))
	west.waitReported(":20001: the gateway has chosen that port", "has chosen targetPort 20001")
	west.objects.waitImported("by-hand", ":80")
	west.reach("db", 7000, db)
	stream.AssertAlive()

	east.create(testbed.PodService("web", shared, 7000))
	west.waitReported("/web", "no port left", "--import-ports is 20000-20001")
}

func TestAMistakeOnEitherSideRemovesNoService(t *testing.T) {
	t.Parallel()
	east, west := newSharingPair(t, false)
	east.Start()
	importer := west.Start()
	db := east.create(testbed.PodService("db", shared, 7000))
	stream, was := west.reach("db", 7000, db), west.objects.service("db")

	east.Apply(t, testbed.Allows("for-west", "west: {services: [{namespace: %s}]}", east.Name))
	assertReset(t, stream)
	east.Apply(t, testbed.Allows("more", "west: {dial: [marker.%s.svc:7000]}", east.Name))
	west.reach("marker", 7000, east.create(testbed.PodService("marker", nil, 7000)))
	west.objects.assertUntouched(was, "p7000:7000 -> "+importer.IP+":20000")
	east.offerTo(west)
	west.reach("db", 7000, db)

	invalid := testbed.ImportFrom("from-east", east.Site, "*")
	invalid.Data["peer_service"] = "no namespace"
	west.Apply(t, invalid, testbed.Import("by-hand", "by-hand", testbed.ImportPort("", 80, 10001)))
	west.objects.waitImported("by-hand", ":80")
	west.reach("db", 7000, db)
	importer.Restart()
	west.objects.waitImported("db", "p7000:7000")
	west.Apply(t, testbed.ImportFrom("from-east", east.Site, "*"))
	west.reach("db", 7000, db)
	west.objects.assertUntouched(was, "p7000:7000 -> "+importer.IP+":20000")
}

// podNames returns the ready names of a headless Service, each with the Service whose ClusterIP it resolves to.
func (s *sharingSite) podNames(headless string) map[string]string {
	services, err := s.objects.services().List(s.t.Context(), metav1.ListOptions{})
	must(s.t, err)
	names := map[string]string{}
	for _, slice := range s.objects.slicesOf(headless) {
		for _, endpoint := range slice.Endpoints {
			i := slices.IndexFunc(services.Items, func(s corev1.Service) bool { return s.Spec.ClusterIP == endpoint.Addresses[0] })
			if i >= 0 && *endpoint.Conditions.Ready {
				names[ptr.Deref(endpoint.Hostname, "")] = services.Items[i].Name
			}
		}
	}
	return names
}

func TestEachPodOfAHeadlessServiceHasItsNameOnceTheImportNamesIt(t *testing.T) {
	t.Parallel()
	east, west := newSharingPair(t, true)
	east.Start()
	west.Start()
	headless := testbed.PodService("web", shared, 7000)
	headless.Spec.ClusterIP = corev1.ClusterIPNone
	east.create(headless)
	east.PublishPods(t, "web", true, true)
	settle(east, west)
	if west.objects.service("web") != nil {
		t.Fatal("a headless Service was imported by a *")
	}

	west.Apply(t, testbed.ImportFrom("web", east.Site, "web"))
	waitPods := func(numbers ...int) map[string]string {
		t.Helper()
		var want []string
		for _, number := range numbers {
			want = append(want, fmt.Sprint("web-", number))
		}
		var names map[string]string
		testbed.Eventually(t, fmt.Sprint("the names are ", want), func() bool {
			names = west.podNames("web")
			return slices.Equal(slices.Sorted(maps.Keys(names)), want)
		})
		for i, number := range numbers {
			west.reach(names[want[i]], 7000, fmt.Sprintf("10.1.1.%d:7000", number))
		}
		return names
	}
	stream := west.reach(waitPods(0, 1)["web-0"], 7000, "10.1.1.0:7000")
	east.PublishPods(t, "web", true, false, true)
	last := waitPods(0, 2)["web-2"]
	east.PublishPods(t, "web", true, true)
	waitPods(0, 1)
	west.objects.waitGone(last)
	stream.AssertAlive()
	if writes := east.Log.Writes("services", "endpointslices"); len(writes) > 0 {
		t.Errorf("the exporter wrote %q", writes)
	}

	must(t, east.objects.services().Delete(t.Context(), "web", metav1.DeleteOptions{}))
	west.reach("web", 7000, east.create(testbed.PodService("web", shared, 7000)))
}

func TestOfTwoLinksThatClaimOnePortOnlyTheOneThatHasItGetsEndpoints(t *testing.T) {
	t.Parallel()
	for name, exporterDials := range map[string]bool{"the importer dials": false, "the exporter dials": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			east, west := newSharingSite(t, "east"), newSharingSite(t, "west")
			dialler, dialled, rule := west, east, `[{bind: [":10001"], proxy: [%[1]q, %[2]q]}]`
			if exporterDials {
				dialler, dialled, rule = east, west, `[{bind: [":10001", %[2]q], proxy: [%[1]q]}]`
			}
			dialler.Reaches(dialled.Site)
			dialled.Apply(t, testbed.Allows("grant", `%s: {dial: ["10.1.0.0/24:7000"], listen: [":10001"]}`, dialler.User))
			east.Start()
			west.Start()
			link := func(service, backend string) {
				imported := testbed.Import(service, service, testbed.ImportPort("p7000", 7000, 10001))
				rules := testbed.Rules(service+"-rules", rule, backend, dialler.HopTo(dialled.Site))
				imported.Labels["postern.dev/link"], rules.Labels["postern.dev/link"] = service, service
				west.Apply(t, imported)
				dialler.Apply(t, rules)
			}
			link("second", "10.1.0.2:7000")
			stream := west.reach("second", 7000, "10.1.0.2:7000")
			link("first", "10.1.0.3:7000")
			west.Apply(t, testbed.Import("alias", "alias", testbed.ImportPort("p7000", 7000, 10001)))
			west.reach("alias", 7000, "10.1.0.2:7000")
			west.waitReported(`"configMap":"first"`, "two rules claim targetPort 10001")
			west.objects.waitImported("first", "p7000:7000")
			west.reach("second", 7000, "10.1.0.2:7000")
			stream.AssertAlive()

			dialler.Delete(t, "second-rules")
			west.reach("first", 7000, "10.1.0.3:7000")
			west.objects.waitImported("second", "p7000:7000")
		})
	}
}
