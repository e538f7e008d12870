package lint

import (
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

func peerEast() configmap.Document {
	return document(configmap.Peer, "user", "east", "hops", "ssh://west@east:22?host_key=SHA256:Jm3xUoS0cH0V7d1GkXw8m1yq3o5C2bTt9rLZ4nEaP6s")
}

func fromPeer(peer, origin string) configmap.Document {
	return document(configmap.Service, "peer", peer, "peer_service", origin)
}

func fixedImport(name string) configmap.Document {
	return document(configmap.Service, "import_service_name", name, "ports", "[{port: 1, targetPort: 10001}]")
}

func ofLink(id string, doc configmap.Document) configmap.Document {
	doc.Labels["postern.dev/link"] = id
	return doc
}

func TestProblemsOfPeersAndLinks(t *testing.T) {
	type docs = []configmap.Document
	listen := func() configmap.Document { return allows(`alice: {listen: [":10001"]}`) }
	for name, c := range map[string]struct {
		docs docs
		want string
	}{
		"a site that is dialled":  {docs{peerEast(), aliceKeys, allows("east: {dial: [db:1]}"), fromPeer("east", "db.x")}, ""},
		"a site that dials in":    {docs{aliceKeys, fromPeer("alice", "*.x")}, ""},
		"a misspelt peer":         {docs{peerEast(), fromPeer("eats", "db.x")}, "has the user eats (did you mean east?)"},
		"no peer, in a part":      {docs{fromPeer("east", "db.x")}, "warning: no valid peer"},
		"one name":                {docs{peerEast(), fromPeer("east", "db.x"), fromPeer("east", "db.y")}, "c: two imports want the Service"},
		"the name of a fixed one": {docs{peerEast(), fromPeer("east", "db.x"), fixedImport("db"), tunnel(":10001", "db:1")}, "this one, and c"},
		"a * gives way":           {docs{peerEast(), fromPeer("east", "db.x"), fromPeer("east", "*.y"), fromPeer("east", "*.z")}, ""},

		"two links on one listener": {
			docs{aliceKeys, listen(), ofLink("1", fixedImport("db")), ofLink("2", fixedImport("web"))}, "d: ports: two links use targetPort 10001",
		},
		"two hand-written imports on one listener": {docs{aliceKeys, listen(), fixedImport("db"), fixedImport("web")}, ""},
		"two links on one rule": {
			docs{ofLink("1", tunnel(":10001", "db:1")), ofLink("1", fixedImport("db")), ofLink("2", tunnel(":10001", "db:1")),
				ofLink("2", fixedImport("db2"))}, "",
		},
		"a link's listener on another's rule": {
			docs{aliceKeys, ofLink("1", listen()), ofLink("1", fixedImport("db")), ofLink("2", tunnel(":10001", "web:1"))},
			"c: ports: the link's peer cannot listen on targetPort 10001, because a rule in d",
		},
	} {
		t.Run(name, func(t *testing.T) { assertOnly(t, Across(read(t, c.docs...), now), c.want) })
	}
}

func TestFixedPortsAmongTheChosenOnesMatterOnlyWithImportsFromPeers(t *testing.T) {
	chosen := imports.PortRange{First: 10001, Last: 10001}
	for _, doc := range []configmap.Document{tunnel(":10001", "db:1"), fixedImport("db"), allows(`alice: {listen: [":10001"]}`)} {
		assertOnly(t, InImportPorts(read(t, doc, fromPeer("east", "*.x")), chosen), "warning: port 10001 is among")
		assertOnly(t, InImportPorts(read(t, doc, fromPeer("east", "*.x")), imports.DefaultPorts), "")
		assertOnly(t, InImportPorts(read(t, doc), chosen), "")
	}
}
