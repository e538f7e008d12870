package listing

import (
	"fmt"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

func grant(text string, until time.Time, conditional bool) access.Grant {
	pattern, _ := access.ParsePattern(text, access.Dial)
	return access.Grant{Action: access.Dial, Pattern: pattern, Expires: until, Conditional: conditional}
}

func TestEachTargetIsListedOnceWithItsBestGrant(t *testing.T) {
	var never time.Time
	soon := time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC)
	later := soon.Add(time.Hour)
	offer := func(text string) access.Grant {
		g := grant(text, never, false)
		g.Terms = &access.ApprovalTerms{Max: time.Hour}
		return g
	}
	l := Of("ann", access.Overview{
		Grants: []access.Grant{
			grant("b:1", soon, false), grant("B:1", later, false), grant("b:1", never, true), grant("a:1", soon, false), grant("*:22", never, false),
		},
		Services: []access.Grant{grant("a:1", never, false)},
		Offers:   []access.Grant{offer("a:1"), offer("c:1"), offer("*.prod:1")},
	}, "gateway")
	if len(l.Targets) != 2 || l.Targets[0].Target != "a:1" || !l.Targets[0].Until.IsZero() ||
		l.Targets[1].Validity != (Validity{Until: later}) {
		t.Errorf("the targets are %+v", l.Targets)
	}
	if len(l.Patterns) != 1 || len(l.Offers) != 2 || l.Offers[0].LocalPort != 0 || l.Offers[1].LocalPort != choice("gateway", "c:1", 0) {
		t.Errorf("the patterns are %+v, and the offers %+v", l.Patterns, l.Offers)
	}
}

func TestTheDerivationOfPortsNeverChanges(t *testing.T) {
	if here, there := choice("one", "postgres:5432", 0), choice("two", "postgres:5432", 0); here != 10411 || there != 14768 {
		t.Errorf("got %d and %d", here, there)
	}
}

func TestANewTargetNeverTakesThePortOfAnother(t *testing.T) {
	var targets []string
	for i := range 2 * MostListed {
		targets = append(targets, fmt.Sprint("db", i, ":5432"))
	}
	before, after := assignPorts("gateway", targets[:500]), assignPorts("gateway", targets)
	owners := map[uint16]string{}
	for target, port := range after {
		if owners[port] != "" || port < firstPort || port >= firstPort+portCount {
			t.Fatalf("%s has the port %d of %q", target, port, owners[port])
		}
		owners[port] = target
	}
	for target, port := range before {
		if owner := owners[port]; port == choice("gateway", target, 0) && owner != "" && owner != target {
			t.Errorf("the port of %s now leads to %s", target, owner)
		}
	}
	if len(after) != len(targets) {
		t.Errorf("%d targets have a port", len(after))
	}
}
