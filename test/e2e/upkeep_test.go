package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestRevokingAKeyCutsItUnderEveryNameInCertificatesAndAsACA(t *testing.T) {
	t.Parallel()
	s, authority, db := startSite(t), testbed.NewKey(t), testbed.StartBackend(t).Addr
	leaked, carols := authority.Certify(t, "-n", "bob"), authority.Certify(t, "-n", "carol")
	plain := testbed.LoadKey(t, leaked.Path)
	s.apply(testbed.Authorized("company", "*", "cert-authority "+authority.Line),
		testbed.Authorized("deploy-keys", "deploy", leaked.Line), testbed.Authorized("backup-keys", "backup", leaked.Line),
		testbed.Allows("db", "{bob: &db {dial: [%q]}, carol: *db, deploy: *db, backup: *db}", db))
	losers := []*testbed.Stream{s.Login("bob", leaked).Open(db), s.Login("deploy", plain).Open(db), s.Login("backup", plain).Open(db)}
	carol, alice := s.Login("carol", carols).Open(db), s.login().Open(s.backend.Addr)

	assertMentions(t, s.admin(0, "revoke", "--key", leaked.Path, "--dry-run"), "revoked_keys:", leaked.Fingerprint)
	assertMentions(t, s.admin(1, "revoke", "--key", leaked.Path, "--wait"), "--wait needs a cluster")
	s.settle()
	losers[0].AssertAlive()

	assertMentions(t, s.admin(0, "revoke", "--key", leaked.Path+"-cert.pub"), "is a key of deploy", "is a key of backup")
	for _, stream := range losers {
		stream.WaitClosed()
	}
	s.AssertNoLogin("bob", leaked)
	s.AssertNoLogin("deploy", plain)
	carol.AssertAlive()
	assertMatches(t, s.admin(0, "users"), `^deploy +key +SHA256:\S+ +- +deploy-keys +- +the key \S+ is revoked by revoked-key-`)

	assertMentions(t, s.admin(0, "revoke", "--key", authority.Fingerprint), "is a CA for any name")
	carol.WaitClosed()
	s.AssertNoLogin("carol", carols)
	alice.AssertAlive()
}

func TestRevokeTakesAKeyAsSSHKeygenAndPuTTYWriteIt(t *testing.T) {
	t.Parallel()
	key, dir := testbed.Keygen(t, "-t", "ecdsa", "-C", "a laptop"), testbed.NewDir(t)
	keygen, private := testbed.Program(t, "ssh-keygen"), testbed.ReadFile(t, key.Path)
	output := func(program string, args ...string) string {
		return testbed.MustRun(t, testbed.Command(program, args...))
	}
	rewritten := func(args ...string) string {
		path := testbed.TempFile(t, "key", private)
		output(keygen, append([]string{"-p", "-P", "", "-a", "1", "-f", path}, args...)...)
		return testbed.ReadFile(t, path)
	}
	revoke := func(argument string) *testbed.Process {
		return testbed.Run(t, testbed.Postern(t, "revoke", "--key", argument, "--dir", dir.Path, "--dry-run"))
	}
	listed := output(keygen, "-l", "-f", key.Path)
	arguments := map[string]string{"the line of ssh-keygen -l": strings.TrimSpace(listed), "the key itself": key.Line}
	for name, text := range map[string]string{
		"public":          testbed.ReadFile(t, key.Path+".pub"),
		"private":         private,
		"with passphrase": rewritten("-N", "a passphrase"),
		"PEM":             rewritten("-N", "", "-m", "PEM"),
		"PKCS 8":          rewritten("-N", "", "-m", "PKCS8"),
		"RFC 4716":        output(keygen, "-e", "-f", key.Path),
		"public PKCS 8":   output(keygen, "-e", "-m", "PKCS8", "-f", key.Path),
		"authorized_keys": "# laptop\n" + `command="rsync --server",tunnel="1" ` + key.Line + " laptop\n",
		"fingerprint":     listed,
		"PuTTY":           output(testbed.Program(t, "puttygen"), key.Path, "-O", "private", "-o", "/dev/stdout"),
	} {
		arguments[name] = testbed.TempFile(t, "key", "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n"))
	}
	for name, argument := range arguments {
		if p := revoke(argument); p.Wait() != 0 || !p.Stdout.Contains(key.Fingerprint) {
			t.Errorf("%s: got %s%s", name, p.Stdout.String(), p.Stderr.String())
		}
	}
	hidden := testbed.TempFile(t, "key", rewritten("-N", "a passphrase", "-m", "PEM"))
	assertMentions(t, revoke(hidden).Stderr.String(), "error:", "ssh-keygen -y")
	assertMentions(t, revoke(output(keygen, "-l", "-E", "md5", "-f", key.Path)).Stderr.String(), "error:", "MD5 fingerprint")
}

func TestPruneEditsAFolderUnderARunningGateway(t *testing.T) {
	t.Parallel()
	s, vault := startSite(t), testbed.StartBackend(t).Addr
	const expired = "expires: 2020-01-01T00:00:00Z"
	s.apply(testbed.Allows("old", "alice: {dial: [web:80], %s}", expired), testbed.Allows("vault", "alice: {dial: [%q]}", vault),
		testbed.Allows("team", "# ask first\nalice:\n  dial: [web:443]\n  deny: [%q]  # never\n  %s\n", vault, expired))
	client, team := s.login(), filepath.Join(s.dir.Path, "team.yaml")
	stream, before := client.Open(s.backend.Addr), testbed.ReadFile(t, team)
	assertMatches(t, s.admin(0, "grants"), `^alice +dial +web:80 +- +2020-01-01T00:00:00Z +expired +old `)

	assertMentions(t, s.admin(0, "prune", "--dry-run"), "# delete configmap/old", "the grant to alice to dial web:443")
	assertMentions(t, s.admin(0, "prune"), "configmap/old deleted from", "configmap/team configured in", "restrictions of alice in team")
	want := strings.NewReplacer("      dial: [web:443]\n", "", "      "+expired+"\n", "").Replace(before)
	if got := testbed.ReadFile(t, team); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if _, err := os.Stat(filepath.Join(s.dir.Path, "old.yaml")); !os.IsNotExist(err) {
		t.Errorf("looking for the emptied file gives %v", err)
	}
	s.settle()
	stream.AssertAlive()
	client.AssertRefused(vault)
	assertMentions(t, s.admin(0, "prune"), "nothing to change")
}
