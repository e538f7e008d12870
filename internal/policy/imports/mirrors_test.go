package imports_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
)

var noon = time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)

func parseFromPeer(name string, keysAndTexts ...string) (*imports.FromPeer, []configmap.Problem) {
	doc := configmap.Document{Name: name}
	for pair := range slices.Chunk(keysAndTexts, 2) {
		doc.Values = append(doc.Values, configmap.Value{Key: pair[0], Text: pair[1]})
	}
	return imports.ParseFromPeer(doc, imports.Options{Namespace: "gate"})
}

func fromPeer(name, peer, origin string, more ...string) *imports.FromPeer {
	imported, problems := parseFromPeer(name, append(more, "peer", peer, "peer_service", origin)...)
	if imported == nil {
		panic(problems)
	}
	return imported
}

// offerOf takes NAMESPACE/NAME, followed for a headless Service by its pods.
func offerOf(services ...string) (offer service.Offer) {
	for _, text := range services {
		words := strings.Fields(text)
		namespace, name, _ := strings.Cut(words[0], "/")
		offered := service.Offered{Namespace: namespace, Name: name, Ports: []service.Port{{Number: 80}}, Headless: len(words) > 1}
		for _, pod := range words[1:] {
			offered.Members = append(offered.Members, service.Member{Name: pod, Ready: true})
		}
		offer.Services = append(offer.Services, offered)
	}
	return offer
}

func assertMirrors(t *testing.T, sources imports.Sources, want ...string) {
	t.Helper()
	var got []string
	mirrors, skipped := sources.Mirrors()
	for _, mirror := range mirrors {
		for _, m := range mirror.Forwarders() {
			got = append(got, fmt.Sprintf("%s -> %s at %s", m.Service, m.Host, m.Peer))
		}
	}
	for _, skip := range skipped {
		got = append(got, fmt.Sprintf("%s of %s: %s", skip.Origin, skip.Peer, skip.Cause))
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestAMistakeInAnImportFromAPeerNamesItsPlace(t *testing.T) {
	for want, data := range map[string][]string{
		"peer: is missing":                        {"peer_service", "pg.db"},
		"peer_service: is missing":                {"peer", "east"},
		`peer_service: "pg" does not name`:        {"peer", "east", "peer_service", "pg"},
		`peer_service: "pg.*" does not name`:      {"peer", "east", "peer_service", "pg.*"},
		"import_service_name: cannot go with a *": {"peer", "east", "peer_service", "*.db", "import_service_name", "pg"},
		"no targetPort":                           {"peer", "east", "peer_service", "pg.db", "ports", "[{port: 1, targetPort: 2}]"},
		"peer_host: needs ports":                  {"peer", "east", "peer_service", "pg.db", "peer_host", "10.0.0.1"},
		"may not import into db":                  {"peer", "east", "peer_service", "*.db", "import_service_namespace", "db"},
	} {
		if imported, problems := parseFromPeer("cm", data...); imported != nil || !strings.Contains(fmt.Sprint(problems), want) {
			t.Errorf("got %v and %v, want %q", imported, problems, want)
		}
	}
}

func TestAnOfferStaysWithinWhatTheImportsAskFor(t *testing.T) {
	assertMirrors(t, imports.Sources{
		Imports: []*imports.FromPeer{
			fromPeer("some", "east", "pay-*.db"), fromPeer("one", "east", "pg.db", "import_service_name", "orders"),
			fromPeer("absent", "east", "gone.db"), fromPeer("silent", "north", "*.db"),
			fromPeer("static", "north", "api.shop", "ports", "[{port: 80}]"),
		},
		Offers: map[string]service.Offer{"east": offerOf("db/pay-a", "db/pg", "db/other", "kube-system/pay-b"), "south": offerOf("db/pay-c")},
	},
		"gate/api -> api.shop.svc at north", "gate/orders -> pg.db.svc at east", "gate/pay-a -> pay-a.db.svc at east",
		"db/gone of east: east does not offer it", "db/* of north: north has made no offer yet")
}

func TestAHeadlessServiceIsImportedOnlyByItsExactName(t *testing.T) {
	sources := imports.Sources{
		Imports: []*imports.FromPeer{fromPeer("all", "east", "*.apps")},
		Offers:  map[string]service.Offer{"east": offerOf("apps/db postgres", "apps/web web-0")},
	}
	assertMirrors(t, sources, "apps/db of east: it is headless", "apps/web of east: it is headless")
	sources.Imports = append(sources.Imports, fromPeer("web", "east", "web.apps"))
	assertMirrors(t, sources, "gate/web-web-0-", "apps/db of east: it is headless")
}

func TestANameStaysWithWhoeverHasIt(t *testing.T) {
	sources := imports.Sources{
		Imports: []*imports.FromPeer{fromPeer("b", "east", "*.db")},
		Offers:  map[string]service.Offer{"east": offerOf("db/own", "db/pg"), "north": offerOf("db/pg")},
		Taken:   map[types.NamespacedName]string{{Namespace: "gate", Name: "own"}: "by-hand"},
	}
	mirrors, _ := sources.Mirrors()
	sources.Ports = sources.Ports.Assign(mirrors, imports.Constraints{Range: imports.DefaultPorts}, noon)
	sources.Imports = append(sources.Imports, fromPeer("a", "north", "*.db"))
	const own = "db/own of east: the name gate/own is taken by the import in by-hand"
	assertMirrors(t, sources, "gate/pg -> pg.db.svc at east", "db/pg of north: the name gate/pg is taken by the import in b", own)

	sources.Imports = append(sources.Imports, fromPeer("c", "north", "pg.db"))
	assertMirrors(t, sources, "gate/pg -> pg.db.svc at north", "db/pg of east: the name gate/pg is taken by the import in c", own)
}

// A chooser is a leader that stores its Ledger between rounds.
type chooser struct {
	imports.Constraints
	stored string
}

// choose returns the ports of the Services of east, or 0 for one that has none.
func (c *chooser) choose(after time.Duration, services ...string) (ports []uint16) {
	sources := imports.Sources{
		Imports: []*imports.FromPeer{fromPeer("all", "east", "*.db")}, Offers: map[string]service.Offer{"east": offerOf(services...)},
	}
	mirrors, _ := sources.Mirrors()
	c.stored = imports.DecodeLedger(c.stored).Assign(mirrors, c.Constraints, noon.Add(after)).Encode()
	ledger := imports.DecodeLedger(c.stored)
	for _, m := range mirrors {
		ports = append(ports, ledger.PortOf(m, 80))
	}
	return ports
}

func TestAPortStaysWithItsServiceAndRestsBeforeItIsUsedAgain(t *testing.T) {
	c := chooser{Constraints: imports.Constraints{Range: imports.PortRange{First: 1, Last: 4}, Busy: map[uint16]bool{1: true}}}
	expect := func(got []uint16, want ...uint16) {
		t.Helper()
		if !slices.Equal(got, want) {
			t.Errorf("got the ports %v, want %v", got, want)
		}
	}
	expect(c.choose(0, "db/b"), 2)
	expect(c.choose(0, "db/a", "db/b"), 3, 2)
	expect(c.choose(time.Minute, "db/c", "db/d"), 4, 0)
	expect(c.choose(2*time.Minute, "db/a", "db/c", "db/d"), 3, 4, 0)
	expect(c.choose(time.Minute+imports.RestTime, "db/a", "db/c", "db/d"), 3, 4, 2)
	c.Kept, c.Busy = map[uint16]bool{3: true}, map[uint16]bool{1: true, 4: true}
	expect(c.choose(time.Hour, "db/c"), 4)
	expect(c.choose(2*time.Hour, "db/c", "db/e", "db/f"), 4, 2, 0)
	expect(c.choose(2*time.Hour, "db/a"), 3)
}

func TestAPeerThatKeepsRenamingItsServicesLeavesPortsForOthersAndALedgerThatCanBeStored(t *testing.T) {
	var ledger imports.Ledger
	var mirrors []imports.Mirror
	for round, peer := range []string{"east", "east", "east", "north", "south"} {
		var names []string
		for i := range service.MaxOffered {
			names = append(names, fmt.Sprintf("db/r%d-%d", round, i))
		}
		mirrors, _ = imports.Sources{
			Imports: []*imports.FromPeer{fromPeer("all", peer, "*.db")}, Offers: map[string]service.Offer{peer: offerOf(names...)},
		}.Mirrors()
		ledger = ledger.Assign(mirrors, imports.Constraints{Range: imports.DefaultPorts}, noon)
		if peer == "north" && ledger.PortOf(mirrors[0], 80) == 0 {
			t.Error("another peer gets no port")
		}
	}
	if size := len(ledger.Encode()); size > 200<<10 {
		t.Errorf("the Ledger has %d bytes", size)
	}
}

func TestAStoredLedgerIsReadAsItWasWritten(t *testing.T) {
	c := chooser{Constraints: imports.Constraints{Range: imports.DefaultPorts}}
	c.choose(0, "db/pg")
	const want = "20000 a9sm 24RlEPM5xHRJO5ip 80 0\n"
	if c.stored != want {
		t.Errorf("the stored form is %q, want %q", c.stored, want)
	}
	c.stored = "nonsense\n" + strings.Replace(want, "20000", "20007", 1) + "20007 abcd other 80 0\n"
	if ports := c.choose(0, "db/pg"); ports[0] != 20007 || strings.Contains(c.stored, "other") {
		t.Errorf("got %v and %q", ports, c.stored)
	}
}
