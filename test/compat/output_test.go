package compat

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// Empty fields are left out of the output, so each of these tests first brings about a state that fills them.

func TestNoJSONFieldOrExitStatusIsLost(t *testing.T) {
	t.Parallel()
	assertNothingLost(t, observeCommands)
}

func observeCommands(t *testing.T, v version) surface {
	s, key, db := newSite(t, v), testbed.NewKey(t), testbed.StartBackend(t).Addr
	peerKey := testbed.NewKey(t)
	peerDir := testbed.NewDir(t, testbed.Authorized("key", "west", key.Line), testbed.Allows("grant", "west: {dial: [%q]}", db))
	peer := v.startOn(t, peerDir, "--identity", peerKey.Path)
	const rule = `- {bind: [%q], proxy: [%q, "ssh://west@%s?host_key=%s"]}`
	dir := testbed.NewDir(t)
	for _, configMap := range []*corev1.ConfigMap{
		testbed.Authorized("alice-key", "alice", key.Line),
		testbed.Authorized("bob-key", "bob", `from="127.0.0.1" `+key.Line),
		testbed.Allows("grants", "alice: {dial: [%q], expires: 2999-01-01T00:00:00Z, when: user == 'alice'}\nbob: {dial: [%[1]q]}", db),
		testbed.Allows("expired", "carol: {dial: [%q], expires: 2001-01-01T00:00:00Z}", db),
		testbed.Allows("invalid", "dave: {dial: [no-port]}"),
		testbed.Rules("link-up", rule, ":"+testbed.Port(testbed.FreeAddr(t)), db, peer.SSHAddr, peerKey.Fingerprint),
		testbed.Rules("link-down", rule, testbed.FreeAddr(t), db, peer.SSHAddr, key.Fingerprint),
		testbed.Import("import", "postgres", testbed.ImportPort("pg", 5432, 10001)),
	} {
		s.Apply(t, configMap)
		dir.Apply(configMap)
	}
	gateway := s.startPod(s.installation.NewPod(t, firstPodIP), "--identity", key.Path, "--public-address", "127.0.0.1:2222")
	gateway.Login("alice", key).Open(db).AssertAlive()
	testbed.Eventually(t, "the report has the leader and both links", func() bool {
		report := s.kubectl("get", "lease", "postern-replica-"+gateway.pod.Name, "--output", "jsonpath={.metadata.annotations}")
		return containsAll(report, `"leader\":true`, `"fast\":true`, `"trouble\"`, `"failures\"`, `"ports\"`)
	})

	assertions := testbed.TempFile(t, "assertions.yaml", fmt.Sprintf("- {user: alice, allow: [%q], deny: [%[1]q]}", db))
	seen := surface{}
	for name, args := range map[string][]string{
		"status":            {"status"},
		"who":               {"who"},
		"who --dir":         {"who", "--dir", peerDir.Path},
		"can-i (yes)":       {"can-i", "alice", db},
		"can-i (no)":        {"can-i", "alice", "127.0.0.1:1"},
		"who-can":           {"who-can", db},
		"identity":          {"identity"},
		"check (valid)":     {"check", peerDir.Path},
		"check (invalid)":   {"check", dir.Path, "--assert", assertions},
		"network-policies":  {"network-policies", testbed.TempFile(t, "service.yaml", guardedService("guarded"))},
		"grant --dry-run":   {"grant", "erin", db, "--key", publicKeyFile(t, key), "--dry-run"},
		"revoke --dry-run":  {"revoke", "bob", db, "--dry-run"},
		"lock --dry-run":    {"lock", "alice", "--dry-run"},
		"can-i (bad input)": {"can-i", "alice", "no-port"},
	} {
		process := testbed.Run(t, s.command(v, append(args, "--output", "json")...))
		seen.add("%s exits with %d", name, process.Wait())
		if output := process.Stdout.String(); output != "" {
			seen.addJSON(t, name, output)
		}
	}
	return seen
}

func containsAll(text string, parts ...string) bool {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return false
		}
	}
	return true
}

func TestNoAuditFieldOrMetricIsLost(t *testing.T) {
	t.Parallel()
	assertNothingLost(t, observeGateway)
}

func observeGateway(t *testing.T, v version) surface {
	s, key, db := newSite(t, v), testbed.NewKey(t), testbed.StartBackend(t).Addr
	closedPort, listenAddr := testbed.FreeAddr(t), testbed.FreeAddr(t)
	s.Apply(t, testbed.Authorized("alice-key", "alice", key.Line),
		testbed.Allows("grant", "alice: {dial: [%q, %q], listen: [%q]}", db, closedPort, listenAddr))
	gate := testbed.StartWatchGate(t, s.installation.Account)
	s.installation.Account = gate.Account
	gateway := s.start()
	waitAudited := func(event string) { gateway.Stdout.WaitFor(`"event":"` + event + `"`) }

	alice := gateway.Login("alice", key)
	stream := alice.Open(db)
	stream.AssertAlive()
	stream.Close()
	waitAudited("close")
	listener, err := alice.Listen("tcp", listenAddr)
	must(t, err)
	must(t, listener.Close())
	waitAudited("unlisten")
	alice.AssertRefused("127.0.0.1:1")
	if _, err := alice.TryOpen(closedPort); err == nil {
		t.Fatalf("something listens at %s", closedPort)
	}
	alice.Open(db).AssertAlive()
	s.Delete(t, "grant")
	waitAudited("cut")
	alice.Close()
	waitAudited("logout")
	for range 20 { // more than are logged one by one
		gateway.AssertNoLogin("stranger", key)
	}

	seen := surface{}
	gate.Block("rules")
	testbed.Eventually(t, "the broken watch is counted", func() bool {
		_, exposition := gateway.Get("/metrics")
		seen.addMetrics(exposition)
		return strings.Contains(exposition, `reason="failed"`)
	})

	gateway.Signal(syscall.SIGTERM) // which writes the count of the denials that were not logged
	gateway.Wait()
	for _, line := range gateway.Stdout.Lines() {
		var record struct{ Event string }
		must(t, json.Unmarshal([]byte(line), &record))
		seen.addJSON(t, "the audit event "+record.Event, line)
	}
	// Whether an ordinary end has a reason depends on which side notices it first.
	for _, event := range []string{"close", "unlisten", "logout"} {
		delete(seen, "the audit event "+event+": .reason is a string")
	}
	return seen
}

func TestNoHTTPRouteIsLost(t *testing.T) {
	t.Parallel()
	routes := routesIn(t, released(t).source)
	assertNothingLost(t, func(t *testing.T, v version) surface {
		gateway, seen := v.startOn(t, testbed.NewDir(t), "--ferry-compat"), surface{}
		for _, route := range routes {
			if status, _ := gateway.Get(route); status != http.StatusNotFound {
				seen.add("GET %s answers with %d", route, status)
			}
		}
		return seen
	})
}

// routesIn finds the patterns of http.ServeMux in the source, because a server does not list its routes.
func routesIn(t *testing.T, source string) (routes []string) {
	pattern := regexp.MustCompile(`\.Handle(?:Func)?\("(?:GET )?(/[^"]*)"`)
	must(t, fs.WalkDir(os.DirFS(source), "internal", func(file string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(file, ".go") {
			for _, match := range pattern.FindAllStringSubmatch(testbed.ReadFile(t, filepath.Join(source, file)), -1) {
				routes = append(routes, match[1])
			}
		}
		return err
	}))
	return routes
}
