package e2e

import (
	"net/http"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

const ferryLabelKey, ferryGenerated = "tunnel.ferryproxy.io/config", "generated.ferryproxy.io"

func TestFerryCompatServesWhatFerrysControlPlaneCalls(t *testing.T) {
	t.Parallel()
	gateway, plain := testbed.StartGateway(t, "--dir", t.TempDir(), "--ferry-compat"), startSite(t)
	for _, path := range []string{"/health", "/ports/unused"} {
		if status, _ := gateway.Get(path); status != http.StatusOK {
			t.Errorf("%s answers %d", path, status)
		}
		if status, _ := plain.Get(path); status != http.StatusNotFound {
			t.Errorf("without --ferry-compat, %s answers %d", path, status)
		}
	}

	// The kernel's own choice of ports would repeat within this many requests.
	handedOut := map[uint64]bool{}
	for range 500 {
		_, body := gateway.Get("/ports/unused")
		port, err := strconv.ParseUint(body, 10, 16)
		if err != nil || port == 0 || handedOut[port] {
			t.Fatalf("got %q after %d ports, want a new one in plain decimal", body, len(handedOut))
		}
		handedOut[port] = true
	}
}

func TestFerrysSpellingsLinkTwoHubsPinnedByTheHostKeyFlag(t *testing.T) {
	t.Parallel()
	eastKey, westKey, backend := testbed.NewKey(t), testbed.NewKey(t), testbed.StartBackend(t)
	door, imported, exported, mispinned := testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)
	east := testbed.StartGateway(t, "--ferry-compat", "--identity", eastKey.Path, "--dir", testbed.NewDir(t,
		relabelled(ferryLabelKey, testbed.Rules("door", `[{"bind": ["ssh://%s?authenticate=true&hostkey_file=/var/ferry/ssh/identity`+
			`&home_dir=/var/ferry/home/&permissions_file_name=permissions.json"], "proxy": ["-"]}]`, door)),
		relabelled(ferryLabelKey, testbed.Authorized("west-authorized", "west", westKey.Line)),
		relabelled(ferryLabelKey, testbed.Allows("west-allows", `{"west": {"direct-tcpip": {"allows": [%q]}, "direct-streamlocal": {},
			"tcpip-forward": {"allows": [%q]}, "streamlocal-forward": {}}}`, backend.Addr, exported)),
		testbed.Authorized("under-posterns-label", "alice", westKey.Line),
	).Path)

	hopTo := func(hub, identity string) string {
		return "ssh://west@" + door + "?identity_file=" + identity + "&target_hub=" + hub
	}
	rules := func(name, rule string) *corev1.ConfigMap {
		return relabelled(ferryLabelKey, testbed.Rules(name, "%s", rule))
	}
	west := testbed.StartGateway(t, "--ferry-compat", "--identity", westKey.Path,
		"--host-key", "east="+eastKey.Fingerprint, "--host-key", "north="+westKey.Fingerprint, "--dir", testbed.NewDir(t,
			rules("import", importRule(imported, backend.Addr, hopTo("east", westKey.Path))),
			rules("export", exportRule(exported, backend.Addr, hopTo("east", westKey.Path))),
			rules("mispinned", importRule(mispinned, backend.Addr, hopTo("north", westKey.Path))),
			rules("unknown-hub", importRule(testbed.FreeAddr(t), backend.Addr, hopTo("south", westKey.Path))),
			rules("foreign-file", importRule(testbed.FreeAddr(t), backend.Addr, hopTo("east", eastKey.Path))),
		).Path)

	waitEchoing(t, imported)
	waitEchoing(t, exported)
	east.AssertNoLogin("alice", westKey)
	east.Via(door).AssertNoLogin("west", eastKey)
	west.WaitLog("host key mismatch")
	assertLeadsNowhere(t, mispinned)
	west.WaitLog("unknown-hub: tunnel", "not pinned")
	west.WaitLog("foreign-file: tunnel", "identity_file", "--identity")
}

func TestFerryCompatKeepsSocketsInDevShm(t *testing.T) {
	t.Parallel()
	dir := testbed.NewDir(t, relabelled(ferryLabelKey,
		testbed.Rules("outside", "%s", rule(testbed.SocketDir(t)+"/relay", testbed.FreeAddr(t)))))
	testbed.StartGateway(t, "--ferry-compat", "--dir", dir.Path).WaitLog("outside: tunnel", "/dev/shm")
}

func TestHostKeyFlagThatIsNoPinStopsTheStart(t *testing.T) {
	t.Parallel()
	assertFails(t, testbed.GatewayCommand(t, "--dir", t.TempDir(), "--host-key", "east=MD5:00"), "--host-key", "SHA256:")
}

//nolint:staticcheck // Endpoints are deprecated, but they are what ferry leaves behind
func TestFerrysServiceIsAdoptedWithItsClusterIPAndLosesItsEndpoints(t *testing.T) {
	t.Parallel()
	ns, shop := testbed.SharedCluster(t).NewNamespace(t), newImportNamespace(t)
	s := importSiteOf(t, ns.InstallFrom(t, ns.Overlay(t, testbed.RepoPath("manifests", "overlays", "ferry"))))
	labels, port := map[string]string{ferryGenerated: "ferry-tunnel"}, corev1.ServicePort{Name: "pg", Port: 5432}
	ferrys, foreign := shop.createService("postgres", labels, port), shop.createService("foreign", nil, port)
	endpoints := ns.Cluster.Client.CoreV1().Endpoints(shop.Name)
	for _, service := range []*corev1.Service{ferrys, foreign} {
		_, err := endpoints.Create(t.Context(), &corev1.Endpoints{
			ObjectMeta: metav1.ObjectMeta{Name: service.Name, Labels: service.Labels},
			Subsets: []corev1.EndpointSubset{
				{Addresses: []corev1.EndpointAddress{{IP: "192.0.2.99"}}, Ports: []corev1.EndpointPort{{Name: "pg", Port: 10001}}},
			},
		}, metav1.CreateOptions{})
		must(t, err)
		ns.Apply(t, relabelled(ferryLabelKey, testbed.ConfigMap(service.Name+"-service", "service", map[string]string{
			"export_hub_name": "east", "export_service_name": "postgres", "export_service_namespace": "db",
			"import_service_name": service.Name, "import_service_namespace": shop.Name,
			"ports": `[{"name":"pg","protocol":"TCP","port":5432,"targetPort":10001}]`,
		})))
	}
	s.start("--identity", testbed.NewKey(t).Path)

	assertSameService(t, ferrys, shop.waitImported("postgres", postgresRoute))
	testbed.Eventually(t, "ferry's Endpoints are gone", func() bool {
		_, err := endpoints.Get(t.Context(), "postgres", metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	s.gateway.WaitLog("foreign", notOurs)

	ns.Delete(t, "postgres-service")
	shop.waitGone("postgres")
	shop.assertUntouched(foreign, "pg:5432")
	_, err := endpoints.Get(t.Context(), "foreign", metav1.GetOptions{})
	must(t, err)
}
