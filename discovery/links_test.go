package discovery_test

import (
	"testing"

	"github.com/postern-dev/postern/discovery"
)

func TestTheImportOfALinkIsReadyOnlyWhereItsOwnRuleMayHaveThePort(t *testing.T) {
	for name, c := range map[string]struct {
		links     []string // of the imports; the first is looked at
		portLinks map[uint16][]string
		ready     bool
	}{
		"its rule has the port":              {[]string{"a", "b"}, map[uint16][]string{10: {"a"}}, true},
		"two links have equal rules":         {[]string{"a", "b"}, map[uint16][]string{10: {"b", "a"}}, true},
		"another link's rule has it":         {[]string{"a"}, map[uint16][]string{10: {"b"}}, false},
		"a rule written by hand has it":      {[]string{"a"}, map[uint16][]string{10: {}}, false},
		"the listener names no link":         {[]string{"a", ""}, nil, true},
		"two links and an unnamed listener":  {[]string{"a", "b"}, nil, false},
		"an import written by hand takes it": {[]string{"", "b"}, map[uint16][]string{10: {"b"}}, true},
	} {
		for _, byReports := range []bool{true, false} {
			var imports []discovery.Import
			for i, link := range c.links {
				imports = append(imports, importOf("cm", string(rune('a'+i)), port("", 1, 10)))
				imports[i].Link = link
			}
			replica := discovery.Replica{IPs: ips("192.0.2.1"), Ports: []uint16{10}, PortLinks: c.portLinks}
			objects, _ := discovery.Build(discovery.Gateway{IPs: replica.IPs, ByReports: byReports, Replicas: []discovery.Replica{replica}}, imports)
			if ready := *objects[0].Slices[0].Endpoints[0].Conditions.Ready; ready != c.ready {
				t.Errorf("%s: ready is %t", name, ready)
			}
		}
	}
}
