package compat

import (
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// The addresses of pods. Nothing dials them.
const firstPodIP, secondPodIP = "192.0.2.1", "192.0.2.2"

func TestTheConfigMapsAndKeysOfTheReleaseMeanTheSame(t *testing.T) {
	t.Parallel()
	release, checkout := released(t), current(t)
	east, s := newSite(t, release), newSite(t, release)
	old := s.start()
	key, db, web, listener := testbed.NewKey(t), testbed.StartBackend(t).Addr, testbed.StartBackend(t).Addr, testbed.FreeAddr(t)
	keyFile := publicKeyFile(t, key)
	link, imported := s.linkFrom(east, east.start().SSHAddr)
	commands := [][]string{
		{"grant", "alice", db, "--key", keyFile},
		{"grant", "alice", listener, "--listen"},
		{"grant", "Bob.Smith@example.com", "--key", keyFile, "--group", "web"},
		{"grant", "group:web", web},
		{"grant", "dave.jones", db, "--key", keyFile},
		{"grant", "mallory", db, "--key", keyFile},
		{"lock", "mallory"},
		link,
	}
	for _, command := range commands {
		s.run(release, command...)
	}
	s.run(release, "grant", "carol", db, "--key", keyFile, "--for", "2h", "--wait")
	hostKey := hostKeyOf(t, old.SSHAddr, key)
	s.stop(old)
	stored := s.resourceVersions("configmaps")
	secret := s.kubectl("get", "secret", "postern-identity", "--output", "jsonpath={.data}")

	s.install(checkout)
	gateway := s.start()
	if now := hostKeyOf(t, gateway.SSHAddr, key); now != hostKey {
		t.Errorf("the host key was %s and is now %s", hostKey, now)
	}
	if s.kubectl("get", "secret", "postern-identity", "--output", "jsonpath={.data}") != secret {
		t.Error("the data of the identity Secret has changed")
	}
	linked := waitEchoes(t, imported) // east knows only the client key that the release stored
	streams := []*testbed.Stream{
		linked,
		reach(t, gateway, "alice", key, db),
		reach(t, gateway, "carol", key, db),
		reach(t, gateway, "Bob.Smith@example.com", key, web),
	}
	alice := gateway.Login("alice", key)
	alice.AssertRefused(web)
	_, err := alice.Listen("tcp", listener)
	must(t, err)
	gateway.AssertNoLogin("mallory", key)
	if afterExpiry := testbed.Run(t, s.command(checkout, "can-i", "carol", db, "--at", "2999-01-01T00:00:00Z")); afterExpiry.Wait() != 1 {
		t.Errorf("a grant for two hours does not expire: %s", afterExpiry.Stdout)
	}

	// The commands find what the release wrote: repeating one writes nothing, and undoing one leaves nothing.
	for _, command := range commands {
		s.run(checkout, command...)
	}
	assertSameVersions(t, stored, s.resourceVersions("configmaps"))
	s.run(checkout, "unlock", "mallory", "--wait")
	streams = append(streams, reach(t, gateway, "mallory", key, db))
	for _, subject := range []string{"alice", "carol", "dave.jones", "group:web", "Bob.Smith@example.com", "mallory"} {
		s.run(checkout, "revoke", subject)
	}
	s.run(checkout, "link", "db", "--from", "east", "--to", "west", "--undo")
	for _, stream := range streams {
		stream.WaitClosed()
	}
	for _, side := range []*site{east, s} {
		if left := side.resourceVersions("configmaps"); len(left) > 0 {
			t.Errorf("ConfigMaps of the release are left: %v", left)
		}
	}
}

func TestTheObjectsThatTheReleaseGeneratedAreAdopted(t *testing.T) {
	t.Parallel()
	const generated = "services,endpointslices,networkpolicies"
	s := newSite(t, released(t), "network-policies")
	s.Publish(t, "postern", firstPodIP, "2001:db8::1")
	installed := s.resourceVersions(generated)
	s.Apply(t, testbed.Import("db", "postgres", testbed.ImportPort("pg", 5432, 10001), testbed.ImportPort("metrics", 9187, 10002)))
	s.guard("guarded")
	old := s.start()
	s.waitListed("networkpolicies", "guarded")
	s.waitListed("networkpolicies", "10002")
	testbed.Eventually(t, "the import has a slice for each port and family", func() bool { return len(s.slicesOf("postgres")) == 4 })
	s.stop(old)
	before := s.resourceVersions(generated)

	s.install(current(t), "network-policies")
	writes := testbed.StartWriteLog(t, s.installation.Account)
	s.installation.Account = writes.Account
	s.start()
	// Once a later edit has taken effect, the gateway has been over all that was there before.
	assertNotWritten := func(resources ...string) {
		for _, write := range writes.Writes(resources...) {
			for object := range before {
				if path.Base(write) == path.Base(object) {
					t.Errorf("an object of the release was written again: %s", write)
				}
			}
		}
	}
	s.guard("marker")
	s.waitListed("networkpolicies", "marker")
	assertNotWritten("networkpolicies") // before a further import changes the policy of imports
	s.Apply(t, testbed.Import("later", "later", testbed.ImportPort("", 1, 10003)))
	s.waitListed("endpointslices", "10003")
	assertNotWritten("services", "endpointslices")
	if count := len(s.slicesOf("postgres")); count != 4 {
		t.Errorf("the import had 4 slices and now has %d", count)
	}

	s.Apply(t, testbed.Import("db", "postgres", testbed.ImportPort("pg", 5432, 10004)))
	for resource := range strings.SplitSeq(generated, ",") {
		s.waitListed(resource, "10004")
	}
	s.Delete(t, "db")
	s.Delete(t, "later")
	s.kubectl("delete", "service", "guarded", "marker")
	testbed.Retry(t, "all that was generated is deleted", func() (struct{}, error) {
		left := s.resourceVersions(generated)
		maps.DeleteFunc(left, func(object, _ string) bool {
			return installed[object] != "" || strings.HasPrefix(object, "NetworkPolicy/postern-gateway-") // it exists without imports too
		})
		if len(left) > 0 {
			return struct{}{}, fmt.Errorf("these are left: %v", left)
		}
		return struct{}{}, nil
	})
}

func TestALeaderReadsTheOtherVersionsReport(t *testing.T) {
	t.Parallel()
	bothWays(t, "%s leads %s", func(t *testing.T, leading, following version) {
		s, key, port := newSite(t, leading), testbed.NewKey(t), testbed.Port(testbed.FreeAddr(t))
		s.Publish(t, "postern", firstPodIP, secondPodIP)
		s.Apply(t, testbed.Authorized("peer-key", "peer", key.Line), testbed.Allows("peer-grant", `peer: {listen: ["0.0.0.0:%s"]}`, port),
			testbed.Import("api", "api", fmt.Sprintf("{port: 80, targetPort: %s}", port)))
		s.startPod(s.installation.NewPod(t, firstPodIP)).waitLeading(t)
		s.installation.Binary = following.binary
		follower := s.startPod(s.installation.NewPod(t, secondPodIP))

		listener, err := follower.Login("peer", key).Listen("tcp", "0.0.0.0:"+port)
		must(t, err)
		testbed.Eventually(t, "only the replica that listens is ready", func() bool {
			return slices.Equal(s.readyAddresses("api"), []string{secondPodIP})
		})
		must(t, listener.Close())
		testbed.Eventually(t, "no replica is ready", func() bool { return len(s.readyAddresses("api")) == 0 })
	})
}

// hostKeyOf logs in as alice, and returns the fingerprint of the ed25519 key that the gateway shows.
func hostKeyOf(t *testing.T, addr string, key testbed.Key) (fingerprint string) {
	t.Helper()
	config := testbed.ClientConfig("alice", key)
	config.HostKeyAlgorithms = []string{ssh.KeyAlgoED25519}
	config.HostKeyCallback = func(_ string, _ net.Addr, hostKey ssh.PublicKey) error {
		fingerprint = ssh.FingerprintSHA256(hostKey)
		return nil
	}
	client, err := testbed.Connect(t, addr, config)
	must(t, err)
	client.Close()
	return fingerprint
}

// resourceVersions has a key KIND/NAME for each object of the comma-separated resources.
func (s *site) resourceVersions(resources string) map[string]string {
	s.t.Helper()
	const template = `jsonpath={range .items[*]}{.kind}/{.metadata.name}={.metadata.resourceVersion} {end}`
	versions := map[string]string{}
	for entry := range strings.FieldsSeq(s.kubectl("get", resources, "--output", template)) {
		object, resourceVersion, _ := strings.Cut(entry, "=")
		versions[object] = resourceVersion
	}
	return versions
}

func assertSameVersions(t *testing.T, before, after map[string]string) {
	t.Helper()
	if len(before) == 0 || !maps.Equal(before, after) {
		t.Errorf("the objects and their resourceVersions were\n%v\nand are now\n%v", before, after)
	}
}

// guard creates a Service that asks for a NetworkPolicy.
func (s *site) guard(name string) {
	s.t.Helper()
	s.kubectl("create", "--filename", testbed.TempFile(s.t, "service.yaml", guardedService(name)))
}

func guardedService(name string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Service
metadata:
  name: %[1]s
  annotations:
    postern.dev/network-policy: "true"
    postern.dev/client-namespaces: team=shop
    postern.dev/alias: %[1]s-alias
    postern.dev/world-ports: https
spec:
  selector: {app: %[1]s}
  ports: [{name: http, port: 80}, {name: https, port: 443}]
`, name)
}

// waitListed waits until the specification or the ports of some object of a resource contain text.
func (s *site) waitListed(resource, text string) {
	s.t.Helper()
	testbed.Eventually(s.t, "the "+resource+" mention "+text, func() bool {
		return strings.Contains(s.kubectl("get", resource, "--output", "jsonpath={.items[*].spec}{.items[*].ports}"), text)
	})
}

func (s *site) slicesOf(service string) []discoveryv1.EndpointSlice {
	s.t.Helper()
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service}
	list, err := s.Cluster.Client.DiscoveryV1().EndpointSlices(s.Name).List(s.t.Context(), ofService)
	must(s.t, err)
	return list.Items
}

func (s *site) readyAddresses(service string) (ready []string) {
	s.t.Helper()
	for _, slice := range s.slicesOf(service) {
		for _, endpoint := range slice.Endpoints {
			if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
				ready = append(ready, endpoint.Addresses...)
			}
		}
	}
	return ready
}
