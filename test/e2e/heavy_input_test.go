package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAliasesThatExpandWithoutBoundAreRefusedWhereverYAMLIsRead(t *testing.T) {
	t.Parallel()
	const refusal = "aliases add more than 16 MiB"
	list := "[&s " + strings.Repeat("a", 100_000) + strings.Repeat(", *s", 8000) + "]"
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)
	s.apply(
		testbed.ConfigMap("facts-x", "facts", map[string]string{"facts": "users: " + list, "valid_until": time.Now().Format(time.RFC3339)}),
		testbed.Allows("grants", "bob: {dial: %s}", list),
		testbed.Rules("rules", "[{bind: %s}]", list),
	)
	for _, name := range []string{"facts-x", "grants", "rules"} {
		s.WaitLog(name+": ", refusal)
	}
	stream.AssertAlive()

	manifest := testbed.TempFile(t, "service.yaml", "{apiVersion: v1, kind: Service, metadata: {name: web, finalizers: "+list+"}}")
	for _, args := range [][]string{{"check", s.dir.Path}, {"check", manifest}, {"network-policies", manifest}} {
		command := testbed.Run(t, testbed.Postern(t, args...))
		if assertMentions(t, command.Stdout.String()+command.Stderr.String(), refusal); command.Wait() == 0 {
			t.Errorf("%v succeeded", args)
		}
	}
}

func TestAListingOfTenThousandGrantsIsComplete(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	var patterns []string
	for i := range 10_000 {
		patterns = append(patterns, fmt.Sprintf("host%d.test:80", i))
	}
	s.allow("dial: [%s], deny: [host5000.test:80]", strings.Join(patterns, ", "))
	client := s.ssh()
	client.Stdout.WaitFor("There is no shell")
	if listed := len(client.Stdout.Lines("dial host")); listed != len(patterns)-1 {
		t.Errorf("%d grants are listed, want all but the one that is denied", listed)
	}
}

func TestAnEditInPlaceThatKeepsSizeAndTimeCuts(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)
	path := filepath.Join(s.dir.Path, "alice-db.yaml")
	before, err := os.Stat(path)
	must(t, err)

	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(t, err)
	_, err = file.WriteString(strings.Replace(testbed.ReadFile(t, path), "alice:", "carol:", 1))
	must(t, err)
	must(t, file.Close())
	must(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
	stream.WaitClosed()
}

func TestANoteThatNamesSomeoneLocksNobody(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	stream := s.login().Open(s.backend.Addr)
	s.apply(testbed.Allows("ken", "ken: {dial: [db:5432], note: approved by alice}"))
	s.WaitLog("ken.note: unknown field")
	stream.AssertAlive()

	s.apply(testbed.Allows("ken", "locked: [alice]"))
	s.WaitLog("locked until", "alice")
	stream.WaitClosed()
}
