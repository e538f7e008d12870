package identity

import (
	"bytes"
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAMissingFileIsCreatedAndGivesTheSameKeysNextTime(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "identity")
	first, err := FromFiles([]string{path})
	must(t, err)
	second, err := FromFiles([]string{path})
	must(t, err)
	if len(first.HostKeys) != 2 || !slices.Equal(PublicLines(first.HostKeys), PublicLines(second.HostKeys)) {
		t.Errorf("got %q, and then %q", PublicLines(first.HostKeys), PublicLines(second.HostKeys))
	}
	info, err := os.Stat(path)
	must(t, err)
	public, err := os.ReadFile(path + ".pub")
	must(t, err)
	if info.Mode().Perm() != 0o600 || string(public) != PublicLines(first.ClientKeys)[0]+"\n" {
		t.Errorf("the mode is %s, and the public file has %q", info.Mode(), public)
	}
}

func fixedKey() ed25519.PrivateKey { return ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) }

func writeKey(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestTheFirstFileDecidesBothHostKeysAndTheDerivationNeverChanges(t *testing.T) {
	block, err := ssh.MarshalPrivateKey(fixedKey(), "")
	must(t, err)
	id, err := FromFiles([]string{writeKey(t, pem.EncodeToMemory(block)), filepath.Join(t.TempDir(), "second")})
	must(t, err)
	if len(id.ClientKeys) != 2 || len(id.HostKeys) != 2 || id.HostKeys[0] != id.ClientKeys[0] {
		t.Fatalf("got the host keys %q and the client keys %q", PublicLines(id.HostKeys), PublicLines(id.ClientKeys))
	}
	if got := ssh.FingerprintSHA256(id.HostKeys[1].PublicKey()); got != "SHA256:6DCsA9Oorgn6Qxu27kyxSNb6MgA0VZZGlboAvetAoUQ" {
		t.Errorf("the derived key is %s, which breaks the pins of clients", got)
	}
}

func TestAnUnusableFileIsAnErrorThatNamesItAndIsNotReplaced(t *testing.T) {
	locked, err := ssh.MarshalPrivateKeyWithPassphrase(fixedKey(), "", []byte("secret"))
	must(t, err)
	for cause, content := range map[string][]byte{"not a private key": []byte("text"), "has a passphrase": pem.EncodeToMemory(locked)} {
		path := writeKey(t, content)
		if _, err := FromFiles([]string{path}); err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
		if after, _ := os.ReadFile(path); !bytes.Equal(after, content) {
			t.Errorf("%s: the file was replaced", cause)
		}
	}
}

func TestOnlyMissingEntriesAreFilled(t *testing.T) {
	data := map[string][]byte{"host_ecdsa": []byte(" \n")}
	first, filled, err := FromEntries(data)
	if err != nil || !filled || len(first.HostKeys) != 2 || len(first.ClientKeys) != 1 {
		t.Fatalf("got %+v, %t and %v", first, filled, err)
	}
	second, filled, err := FromEntries(data)
	if err != nil || filled || !slices.Equal(PublicLines(first.HostKeys), PublicLines(second.HostKeys)) {
		t.Errorf("the second time: %q, %t and %v", PublicLines(second.HostKeys), filled, err)
	}
	data["client_ed25519"] = []byte("text")
	_, _, err = FromEntries(data)
	if bad, ok := errors.AsType[EntryError](err); !ok || bad.Entry != "client_ed25519" || string(data[bad.Entry]) != "text" {
		t.Errorf("got %v", err)
	}
}
