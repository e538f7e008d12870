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
	service := types.NamespacedName{Namespace: "gate", Name: name}
	succeed(t, p.WriteShare(&Share{Origin: service, Import: service, Ports: []discovery.Port{{Port: 1}}}))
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
