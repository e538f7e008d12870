package edit

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/peer"
)

// siteWith returns a site whose host and client key is keyLine(key), with what was drafted for another as its stored ConfigMaps.
func siteWith(name string, key byte, from *Site) *Site {
	settings, pins := defaults, []string{fingerprintOf(keyLine(key))}
	settings.Namespace = "gate"
	s := &Site{Draft: NewDraft(nil, settings, noon), Name: name, Pins: pins, HostKeys: pins, ClientKeys: []string{keyLine(key)}}
	if from != nil {
		s.Draft = NewDraft(slices.Collect(maps.Values(from.is)), settings, noon)
	}
	return s
}

// shareFrom has the importer dial.
func shareFrom(t *testing.T, exporter, importer *Site, name string) *Pair {
	t.Helper()
	p := NewPair(exporter, importer)
	succeed(t, p.WriteIdentity(Route{Dialled: exporter, Address: "east:22"}))
	succeed(t, p.WriteShare(&Share{Origin: inGate(name), Import: inGate(name), Ports: []discovery.Port{{Port: 1}}}))
	return p
}

func TestALinkIsRepairedAfterBothSitesHaveReplacedTheirKeys(t *testing.T) {
	east, west := siteWith("east", 1, nil), siteWith("west", 2, nil)
	first := shareFrom(t, east, west, "db")
	bastion := "- ssh://west@bastion?host_key=" + fingerprintOf(keyLine(9)) + "\n"
	west.identity(first.id).Data[peer.HopsKey] += bastion

	east, west = siteWith("public", 3, east), siteWith("hidden", 4, west)
	shareFrom(t, east, west, "db")

	if len(east.Changes()) != 1 || len(west.Changes()) != 1 {
		t.Fatalf("more than the identity has changed: %v and %v", east.Changes(), west.Changes())
	}
	if hops := west.identity(first.id).Data[peer.HopsKey]; !strings.HasSuffix(hops, "@east:22?host_key="+east.Pins[0]+"\"\n"+bastion) {
		t.Errorf("the hops are %s", hops)
	}
	if had, _ := east.trustIn(east.identity(first.id)); !slices.Equal(had.keys, west.ClientKeys) {
		t.Errorf("east trusts %q", had.keys)
	}
}

func TestUndoDoesNotGuessBetweenTwoSitesOfOneName(t *testing.T) {
	west := siteWith("west", 2, nil)
	first := shareFrom(t, siteWith("east", 1, nil), west, "db")
	second := shareFrom(t, siteWith("east", 3, nil), west, "web")

	if _, err := NewPair(&Site{Draft: draftOf(), Name: "east", Gone: true}, west).NewUndo(""); err == nil {
		t.Fatal("one of the links was chosen")
	}
	undo, err := NewPair(&Site{Draft: draftOf(), Name: first.From.User, Gone: true}, west).NewUndo("")
	succeed(t, err)
	undo.Everything()
	if len(west.is) != 2 || west.identity(second.id) == nil {
		t.Errorf("west has %v", slices.Collect(maps.Keys(west.is)))
	}
}

func TestDroppingAKeyThatWasNeverUsedIsNoted(t *testing.T) {
	east, west := siteWith("east", 1, nil), siteWith("west", 2, nil)
	p := shareFrom(t, east, west, "db")
	p.UpdateKeys(KeyUpdate{NewHostKeys: []string{keyLine(3)}})
	if west.Notes != nil {
		t.Errorf("adding the key: %q", west.Notes)
	}
	if updated := p.UpdateKeys(KeyUpdate{}); len(updated.Dropped) != 1 || !strings.Contains(strings.Join(west.Notes, ""), "add it again") {
		t.Errorf("got %+v and %q", updated, west.Notes)
	}
}

func inGate(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "gate", Name: name}
}

func linkByRule(t *testing.T, exporter, importer, dialled *Site, origin, imported types.NamespacedName) {
	t.Helper()
	succeed(t, NewPair(exporter, importer).WriteRuleLink(&RuleLink{
		Origin: origin, Import: imported, Host: origin.Name, Ports: []discovery.Port{{Port: 1}}, FirstPort: 10001,
		Route: Route{Dialled: dialled, Address: dialled.Name + ":22"},
	}))
}

func undoOf(t *testing.T, exporter, importer *Site) *Undo {
	t.Helper()
	undo, err := NewPair(exporter, importer).NewUndo("")
	succeed(t, err)
	return undo
}

func TestARuleLinkThatHasMovedToAnotherExporterIsLeftAlone(t *testing.T) {
	for name, change := range map[string]func(former, west *Site){
		"undo":        func(former, west *Site) { undoOf(t, former, west).Everything() },
		"update keys": func(former, west *Site) { NewPair(former, west).UpdateKeys(KeyUpdate{}) },
	} {
		former, current, west := siteWith("east", 1, nil), siteWith("north", 3, nil), siteWith("west", 2, nil)
		linkByRule(t, former, west, former, inGate("db"), inGate("db"))
		linkByRule(t, current, west, current, inGate("db"), inGate("db"))
		west = siteWith("west", 2, west)

		change(former, west)

		if len(west.Changes()) != 0 || !strings.Contains(strings.Join(west.Notes, ""), "lead to the site at north:22") {
			t.Errorf("%s: west gets the changes %v and the notes %q", name, west.Changes(), west.Notes)
		}
	}
}

func TestUndoTellsServicesOfOneNameApartAcrossBothForms(t *testing.T) {
	staging, production := types.NamespacedName{Namespace: "staging", Name: "db"}, types.NamespacedName{Namespace: "production", Name: "db"}
	for _, test := range []struct {
		name                 string
		shared, undone       types.NamespacedName
		ruleStays, shareGoes bool
	}{
		{"the share from another namespace", production, production, true, true},
		{"the rule, not a second import of its Service", staging, staging, false, false},
	} {
		east, west := siteWith("east", 1, nil), siteWith("west", 2, nil)
		linkByRule(t, east, west, east, staging, inGate("db"))
		p, share := NewPair(east, west), &Share{Origin: test.shared, Import: inGate("other"), Ports: []discovery.Port{{Port: 1}}}
		succeed(t, p.WriteIdentity(Route{Dialled: east, Address: "east:22"}))
		succeed(t, p.WriteShare(share))

		undoOf(t, east, west).Share(Unshare{Origin: test.undone, Import: inGate("db"), OriginGiven: true})

		ruleStays, shareGoes := west.RuleLinkID(inGate("db")) != "", west.is[share.ImportName] == nil
		if ruleStays != test.ruleStays || shareGoes != test.shareGoes {
			t.Errorf("%s: the rule stays: %t, and the share goes: %t", test.name, ruleStays, shareGoes)
		}
	}
}

func TestUndoNamesWhatMayStillShareAService(t *testing.T) {
	east, west := siteWith("east", 1, nil), siteWith("west", 2, nil)
	p := shareFrom(t, east, west, "db")
	succeed(t, p.WriteShare(&Share{Origin: inGate("db"), Import: inGate("copy"), Ports: []discovery.Port{{Port: 1}}}))
	succeed(t, p.WriteShare(&Share{Origin: inGate(EveryService), Import: inGate(EveryService), Selector: "a=b"}))

	undo := undoOf(t, east, west)
	undo.Share(Unshare{Origin: inGate("db"), Import: inGate("db")})
	undo.NoteStillShared()

	want := []string{`gate/db is still shared if the selector "a=b" picks it`, "gate/db is still shared, as gate/copy"}
	if got := slices.Sorted(slices.Values(east.Notes)); !slices.Equal(got, want) {
		t.Errorf("the notes are %q", got)
	}
}

func TestUndoDoesNotGuessBetweenTheRuleLinksOfTwoSitesOfOneName(t *testing.T) {
	west := siteWith("west", 2, nil)
	linkByRule(t, siteWith("east", 1, nil), west, west, inGate("db"), inGate("db"))
	linkByRule(t, siteWith("east", 3, nil), west, west, inGate("web"), inGate("web"))

	if _, err := NewPair(&Site{Draft: draftOf(), Name: "east", Gone: true}, west).NewUndo(""); err == nil {
		t.Fatal("both links were attributed to one site")
	}
}
