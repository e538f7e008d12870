package e2e

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/test/testbed"
)

// hostKey returns the fingerprint of the gateway's host key of one type.
func hostKey(t *testing.T, gateway *testbed.Gateway, algorithm string) string {
	t.Helper()
	var fingerprint string
	_, err := testbed.Connect(t, gateway.SSHAddr, &ssh.ClientConfig{
		HostKeyAlgorithms: []string{algorithm},
		HostKeyCallback: func(_ string, _ net.Addr, key ssh.PublicKey) error {
			fingerprint = ssh.FingerprintSHA256(key)
			return errors.New("seen enough")
		},
	})
	if fingerprint == "" {
		t.Fatalf("no %s host key: %v", algorithm, err)
	}
	return fingerprint
}

func TestOnlyModernAlgorithmsAndPublicKeysAreOffered(t *testing.T) {
	t.Parallel()
	s := startSite(t, "--identity", testbed.Keygen(t, "-t", "rsa", "-b", "2048").Path)
	log := testbed.Run(t, s.SSH("alice", s.key, "-vv", "-W", s.backend.Addr)).Stderr.String()
	_, offer, _ := strings.Cut(log, "peer server KEXINIT proposal")
	offer, _, _ = strings.Cut(offer, "compression ctos")

	assertMentions(t, offer, "KEX algorithms: mlkem768x25519-sha256,", "kex-strict-s", "rsa-sha2-512", "aes128-gcm")
	if weak := regexp.MustCompile(`sha1|md5|cbc|arcfour|3des|ssh-dss|ssh-rsa|none`).FindAllString(offer, -1); weak != nil {
		t.Errorf("the gateway offers %q in:%s", weak, offer)
	}
	if !regexp.MustCompile(`(?m)can continue: publickey\r?$`).MatchString(log) {
		t.Errorf("want publickey as the only way to log in:\n%s", log)
	}
}

// sha1Signer signs with SHA-1 even if the server asks for better.
type sha1Signer struct{ ssh.Signer }

func TestRSAKeyLogsInWithSHA2ButNotWithSHA1(t *testing.T) {
	t.Parallel()
	s, key := startSite(t), testbed.Keygen(t, "-t", "rsa", "-b", "2048")
	s.apply(testbed.Authorized("alice-key", "alice", key.Line))
	s.Login("alice", key)

	if _, err := s.TryLogin("alice", testbed.Key{Signer: sha1Signer{key.Signer}}); err == nil {
		t.Fatal("a SHA-1 signature logged in")
	}
}

func TestSilentClientsDoNotBlockLogins(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	var silent *testbed.Stream
	for range 20 {
		silent = testbed.Dial(t, s.SSHAddr)
	}

	client, err := s.TryLogin("alice", s.key)
	must(t, err)
	client.Open(s.backend.Addr).AssertAlive()
	must(t, silent.CloseWrite())
	assertMentions(t, silent.WaitClosed(), "SSH-2.0-")
}

func TestMissingIdentityIsCreatedAndBothHostKeysPersist(t *testing.T) {
	t.Parallel()
	identity := filepath.Join(t.TempDir(), "one path, not two")
	s := startSite(t, "--identity", identity)
	created, derived := testbed.LoadKey(t, identity), hostKey(t, s.Gateway, ssh.KeyAlgoECDSA256)
	assertMentions(t, testbed.ReadFile(t, identity+".pub"), created.Line)
	info, err := os.Stat(identity)
	must(t, err)
	if mode := info.Mode().Perm(); mode != 0o600 {
		t.Errorf("the private key has mode %o", mode)
	}

	s.Restart()
	if got := hostKey(t, s.Gateway, ssh.KeyAlgoED25519); got != created.Fingerprint {
		t.Errorf("the ed25519 host key is %s, want the file's, %s", got, created.Fingerprint)
	}
	if got := hostKey(t, s.Gateway, ssh.KeyAlgoECDSA256); got != derived {
		t.Errorf("the ECDSA host key changed from %s to %s", derived, got)
	}
	if hostKey(t, startSite(t).Gateway, ssh.KeyAlgoECDSA256) == derived {
		t.Error("a gateway with another identity has the same ECDSA host key")
	}
}

func TestRSAIdentityAlsoYieldsALastingECDSAHostKey(t *testing.T) {
	t.Parallel()
	// Old JSch knows RSA only with SHA-1, so without it that client has no host key at all.
	s := startSite(t, "--identity", testbed.Keygen(t, "-t", "rsa", "-b", "2048").Path)
	derived := hostKey(t, s.Gateway, ssh.KeyAlgoECDSA256)
	s.Restart()
	if got := hostKey(t, s.Gateway, ssh.KeyAlgoECDSA256); got != derived {
		t.Errorf("the ECDSA host key changed from %s to %s", derived, got)
	}
}

func TestEachGivenIdentityIsServedAsAHostKey(t *testing.T) {
	t.Parallel()
	first, second := testbed.NewKey(t), testbed.Keygen(t, "-t", "ecdsa")
	s := startSite(t, "--identity", first.Path, "--identity", second.Path)
	for _, key := range []testbed.Key{first, second} {
		if got := hostKey(t, s.Gateway, key.Signer.PublicKey().Type()); got != key.Fingerprint {
			t.Errorf("the gateway serves %s, want %s", got, key.Fingerprint)
		}
	}
}

func TestUnreadableIdentityIsAnErrorAndIsNotReplaced(t *testing.T) {
	t.Parallel()
	identity := testbed.TempFile(t, "identity", "not a key")
	assertFails(t, testbed.GatewayCommand(t, "--dir", t.TempDir(), "--identity", identity), identity)
	if got := testbed.ReadFile(t, identity); got != "not a key" {
		t.Fatalf("the file now holds %q", got)
	}
}

func TestOpenSSHGetsAESGCMUnlessItIsRestrictedToAnotherCipher(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	for want, args := range map[string][]string{
		ssh.CipherAES128GCM:        nil,
		ssh.CipherChaCha20Poly1305: {"-c", ssh.CipherChaCha20Poly1305},
		ssh.CipherAES256CTR:        {"-c", ssh.CipherAES256CTR},
	} {
		log := testbed.Run(t, s.SSH("alice", s.key, append(args, "-v", "-W", s.backend.Addr)...)).Stderr.String()
		assertMentions(t, log, "client->server cipher: "+want, "server->client cipher: "+want, "Authenticated to")
	}
}

func TestNormalEndOfSSHIsAPlainLogout(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	testbed.Run(t, s.SSH("alice", s.key, "-o", "RemoteCommand=true"))
	if line := s.Stdout.WaitFor(`"event":"logout"`, `"alice"`); strings.Contains(line, `"reason"`) {
		t.Errorf("want no reason in %s", line)
	}
}
