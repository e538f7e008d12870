package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestCheckAcceptsTheExamples(t *testing.T) {
	t.Parallel()
	check := testbed.Run(t, testbed.Postern(t, "check", testbed.RepoPath("examples", "demo")))
	if code, problems := check.Wait(), check.Stdout.Lines(); code != 0 || len(problems) > 0 {
		t.Fatalf("check exited with %d and printed %q", code, problems)
	}
}

func TestCheckPrintsOneLineForEachProblem(t *testing.T) {
	t.Parallel()
	key := testbed.NewKey(t)
	private := testbed.ReadFile(t, key.Path)
	dir := testbed.NewDir(t,
		testbed.Authorized("fine", "alice", key.Line),
		testbed.Authorized("pasted", "alice", private),
		testbed.Allows("alice-db", "alice:\n  dial: [web:80, postgres]\nbob:\n  dail: [web:80]\n"),
		testbed.ConfigMap("mislabelled", "allow", map[string]string{"allows": "{}"}))
	dir.Write("broken.yaml", garbage)
	file := testbed.TempFile(t, "rules.yaml", testbed.Manifest(t, testbed.Rules("import", "%s", rule(":10001", "redis"))))

	check := testbed.Run(t, testbed.Postern(t, "check", dir.Path, file))
	want := [][]string{
		{`alice-db: allows: line 2: alice.dial[1]: "postgres" has no port (write postgres:5432)`},
		{"alice-db: allows: line 4", "dail"},
		{"pasted: authorized_keys: line 1", "private key"},
		{"mislabelled", `"allow"`},
		{"broken.yaml", "line"},
		{"import: tunnel", `"redis" has no port`},
	}
	for _, parts := range want {
		if !check.Stdout.Contains(parts...) {
			t.Errorf("no line has %q", parts)
		}
	}
	if code, lines := check.Wait(), len(check.Stdout.Lines()); code != 1 || lines != len(want) {
		t.Errorf("check exited with %d after %d lines, want 1 after %d", code, lines, len(want))
	}
	// The first lines of a key are alike in all; the later ones are the secret.
	if secret := strings.Split(private, "\n")[4]; check.Stdout.Contains(secret[:20]) || check.Stderr.Contains(secret[:20]) {
		t.Error("check printed part of the private key")
	}
}

func TestCheckReadsStandardInput(t *testing.T) {
	t.Parallel()
	for target, want := range map[string]int{"postgres:5432": 0, "postgres": 1} {
		cmd := testbed.Postern(t, "check", "-")
		cmd.Stdin = strings.NewReader(testbed.Manifest(t, testbed.Allows("alice-db", "alice: {dial: [%q]}", target)))
		check := testbed.Run(t, cmd)
		if code, problems := check.Wait(), check.Stdout.Lines("alice-db", "has no port"); code != want || len(problems) != want {
			t.Errorf("with %s, check exited with %d and reported %q", target, code, problems)
		}
	}
}

func TestCheckFailsOnAPathThatDoesNotExist(t *testing.T) {
	t.Parallel()
	missing := filepath.Join(t.TempDir(), "missing.yaml")
	assertFails(t, testbed.Postern(t, "check", missing), missing)
}

func TestVersionPrintsOneLine(t *testing.T) {
	t.Parallel()
	if got := testbed.MustRun(t, testbed.Postern(t, "version")); !regexp.MustCompile(`^postern \S+.*\n$`).MatchString(got) {
		t.Fatalf("version printed %q", got)
	}
}
