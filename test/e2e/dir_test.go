package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestFolderIsReadInEveryCommonLayout(t *testing.T) {
	t.Parallel()
	documents := func(t *testing.T, configMaps ...*corev1.ConfigMap) string {
		const foreign = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}\n"
		return "---\n# nothing here\n---\n" + foreign + "---\n" + testbed.Manifest(t, configMaps...) + "---\n"
	}
	list := func(t *testing.T, configMaps ...*corev1.ConfigMap) string {
		text, err := json.MarshalIndent(map[string]any{"apiVersion": "v1", "kind": "List", "items": configMaps}, "", "\t")
		must(t, err)
		return string(text)
	}
	windows := func(t *testing.T, configMaps ...*corev1.ConfigMap) string {
		return "\ufeff" + strings.ReplaceAll(testbed.Manifest(t, configMaps...), "\n", "\r\n")
	}

	for file, render := range map[string]func(*testing.T, ...*corev1.ConfigMap) string{
		"documents.yaml": documents, "list.json": list, "windows.yml": windows,
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			s, key := startSite(t), testbed.NewKey(t)
			login := testbed.Authorized("bob-key", "bob", key.Line)
			s.dir.Write(file, render(t, login, testbed.Allows("bob-db", "bob: {dial: [%q]}", s.backend.Addr)))
			client := s.Login("bob", key)
			stream := client.Open(s.backend.Addr)
			stream.AssertAlive()

			s.dir.Write(file, render(t, login))
			stream.WaitClosed()
			client.AssertRefused(s.backend.Addr)
		})
	}
}

func TestUnlabellingInAFolderCutsStockSSH(t *testing.T) {
	t.Parallel()
	s, local := startSite(t), testbed.FreeAddr(t)
	client := s.ssh("-N", "-L", local+":"+s.backend.Addr)
	stream := echoing(t, local)

	grant := testbed.Allows("alice-db", "alice: {dial: [%q]}", s.backend.Addr)
	grant.Labels = nil
	// In place, as some editors save.
	must(t, os.WriteFile(filepath.Join(s.dir.Path, "alice-db.yaml"), []byte(testbed.Manifest(t, grant)), 0o600))
	stream.WaitClosed()
	testbed.Dial(t, local).WaitClosed()
	client.Stderr.WaitFor("prohibited", s.backend.Addr)
}

func TestEditorsLeftoversGrantNothing(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	grant := testbed.ReadFile(t, filepath.Join(s.dir.Path, "alice-db.yaml"))
	for _, file := range []string{"alice-db.yaml~", "alice-db.yaml.bak", ".alice-db.yaml", "#alice-db.yaml#"} {
		s.dir.Write(file, grant)
	}
	s.dir.Delete("alice-db")
	s.settle()
	s.login().AssertRefused(s.backend.Addr)
}

func TestSwappingASymlinkIsOneEdit(t *testing.T) {
	t.Parallel()
	// Each returns the folder to run on, and the link whose target holds the files.
	for name, layOut := range map[string]func(t *testing.T) (dir, link string){
		"of the folder itself, as git-sync does": func(t *testing.T) (string, string) {
			link := filepath.Join(t.TempDir(), "current")
			return link, link
		},
		"inside the folder, as the kubelet does": func(t *testing.T) (string, string) {
			dir := t.TempDir()
			for _, file := range []string{"key.yaml", "a.yaml", "b.yaml"} {
				must(t, os.Symlink(filepath.Join("..data", file), filepath.Join(dir, file)))
			}
			return dir, filepath.Join(dir, "..data")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			key, moved, swapped := testbed.NewKey(t), testbed.StartBackend(t), testbed.StartBackend(t)
			dir, link := layOut(t)
			publish := func(a, b string) {
				version := testbed.NewDir(t, testbed.Authorized("key", "alice", key.Line),
					testbed.Allows("a", "alice: {dial: [%q]}", a), testbed.Allows("b", "alice: {dial: [%q]}", b))
				must(t, os.Symlink(version.Path, link+"_tmp"))
				must(t, os.Rename(link+"_tmp", link))
			}
			publish(moved.Addr, swapped.Addr)
			client := testbed.StartGateway(t, "--dir", dir).Login("alice", key)
			bystander, loser := client.Open(moved.Addr), client.Open(swapped.Addr)

			publish("elsewhere:1", moved.Addr)
			loser.WaitClosed()
			bystander.AssertAlive()

			publish(moved.Addr, swapped.Addr)
			client.Open(swapped.Addr).AssertAlive()
			bystander.AssertAlive()
		})
	}
}

func TestKeyMovedBetweenConfigMapsInOneEditKeepsItsLogin(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)
	// Repeated, because a gap would depend on which kind of ConfigMap is applied first.
	for round := range 10 {
		renamed := testbed.Authorized(fmt.Sprint("alice-key-", round), "alice", s.key.Line)
		s.dir.Write("alice-key.yaml", testbed.Manifest(t, renamed))
		s.settle()
		stream.AssertAlive()
	}
}

const garbage = "data: [\n"

func TestFileThatStopsParsingGrantsNothingButKeepsItsRules(t *testing.T) {
	t.Parallel()
	s, other, ruled := startSite(t), testbed.StartBackend(t), testbed.FreeAddr(t)
	good := testbed.Manifest(t,
		testbed.Allows("more", "alice: {dial: [%q]}", other.Addr), testbed.Rules("tunnel", "%s", rule(ruled, other.Addr)))
	s.dir.Write("mixed.yaml", good)
	client := s.login()
	granted, plumbing, bystander := client.Open(other.Addr), echoing(t, ruled), client.Open(s.backend.Addr)

	s.dir.Write("mixed.yaml", garbage+good)
	s.WaitLog("mixed.yaml", "line")
	granted.WaitClosed()
	client.AssertRefused(other.Addr)
	plumbing.AssertAlive()
	bystander.AssertAlive()

	s.dir.Write("mixed.yaml", good)
	client.Open(other.Addr).AssertAlive()
	plumbing.AssertAlive()
}

func TestFileThatStopsParsingDoesNotLiftItsRestrictionEvenAcrossARestart(t *testing.T) {
	t.Parallel()
	for name, restriction := range map[string]func(*site) *corev1.ConfigMap{
		"deny": func(s *site) *corev1.ConfigMap {
			return testbed.Allows("limits", "alice:\n  deny: [%q]\n", s.backend.Addr)
		},
		"locked": func(*site) *corev1.ConfigMap { return testbed.Allows("limits", "alice:\n  locked: true\n") },
		"revoked_keys": func(s *site) *corev1.ConfigMap {
			return testbed.ConfigMap("limits", "authorized", map[string]string{"revoked_keys": s.key.Fingerprint})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startSite(t)
			s.apply(restriction(s))

			s.dir.Write("limits.yaml", garbage+testbed.Manifest(t, restriction(s)))
			s.settle()
			s.AssertNoLogin("alice", s.key)
			s.Restart()
			s.WaitLog("limits.yaml", "line")
			s.AssertNoLogin("alice", s.key)

			s.dir.Delete("limits")
			s.login().Open(s.backend.Addr).AssertAlive()
		})
	}
}

func TestBadConfigMapInAFolderIsExplainedAndStaysLocal(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)

	s.apply(testbed.Allows("typo", "alice:\n  dial: [web:80, postgres]\n"))
	s.WaitLog("typo: allows: line 2: alice.dial[1]", "has no port (write postgres:5432)")
	stream.AssertAlive()
}

func TestUnreadableEntryKeepsItsDenyAndDoesNotStopRevocation(t *testing.T) {
	t.Parallel()
	s, denied := startSite(t), testbed.StartBackend(t)
	s.allow("dial: [%q]", denied.Addr)
	s.apply(testbed.Allows("limits", "alice: {deny: [%q]}", denied.Addr))
	client := s.login()
	stream := client.Open(s.backend.Addr)

	must(t, os.Symlink("loop", filepath.Join(s.dir.Path, "loop")))
	must(t, os.Symlink("nowhere", filepath.Join(s.dir.Path, ".staged")))
	must(t, os.Rename(filepath.Join(s.dir.Path, ".staged"), filepath.Join(s.dir.Path, "limits.yaml")))
	s.WaitLog("loop", "too many levels")
	s.WaitLog("limits.yaml", "no such file")
	client.AssertRefused(denied.Addr)
	stream.AssertAlive()

	s.dir.Delete("alice-db")
	stream.WaitClosed()
}

func TestUnreadableEntryFailsTheStartAndTheCheck(t *testing.T) {
	t.Parallel()
	dir := testbed.NewDir(t, testbed.Allows("alice-db", "alice: {dial: [web:80]}"))
	must(t, os.Symlink("nowhere", filepath.Join(dir.Path, "limits.yaml")))
	assertFails(t, testbed.Postern(t, "check", dir.Path), "limits.yaml")
	assertFails(t, testbed.GatewayCommand(t, "--dir", dir.Path), "limits.yaml")
}

func TestRemovingTheFolderClosesAccess(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)

	// In one step, so that no file is seen to go before the folder does.
	away := filepath.Join(t.TempDir(), "away")
	must(t, os.Rename(s.dir.Path, away))
	stream.WaitClosed()
	s.WaitLog(s.dir.Path, "counts as empty")
	s.AssertNoLogin("alice", s.key)

	must(t, os.Rename(away, s.dir.Path))
	s.login().Open(s.backend.Addr).AssertAlive()
}
