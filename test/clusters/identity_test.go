package clusters

import (
	"errors"
	"maps"
	"net"
	"slices"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

// The entries of the identity Secret.
const hostKey, ecdsaHostKey, clientKey = "host_ed25519", "host_ecdsa", "client_ed25519"

func TestReplicasThatStartTogetherShareOneIdentity(t *testing.T) {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	installation := ns.Install(t)
	// Holding all back until they have started makes them race to fill the Secret.
	relay := testbed.StartRelay(t, installation.Account.Addr)
	relay.Cut()
	installation.Account = installation.Account.Via(relay)
	gateways := make([]*testbed.Gateway, 3)
	for i := range gateways {
		gateways[i] = installation.Launch(t, installation.NewPod(t))
	}
	relay.Restore()

	for _, gateway := range gateways {
		gateway.WaitReady()
		assertServes(t, gateway, storedKey(t, ns, hostKey), storedKey(t, ns, ecdsaHostKey))
	}
}

func TestTheIdentityOutlastsThePodAndApplyingTheManifestsAgain(t *testing.T) {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	installation := ns.Install(t)
	installation.Start(t, installation.NewPod(t)).Kill()
	first, before := storedKey(t, ns, hostKey), identitySecret(t, ns)

	installation = ns.Install(t)
	assertServes(t, installation.Start(t, installation.NewPod(t)), first)
	if identitySecret(t, ns).ResourceVersion != before.ResourceVersion {
		t.Error("the Secret was written again")
	}
}

func TestASeededKeyIsKeptAndTheMissingOnesAreFilled(t *testing.T) {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	installation := ns.Install(t)
	seeded := testbed.Keygen(t, "-t", "ed25519")
	storeKeys(t, ns, map[string]testbed.Key{hostKey: seeded})

	gateway := installation.Start(t, installation.NewPod(t))

	assertServes(t, gateway, seeded, storedKey(t, ns, ecdsaHostKey))
	if storedKey(t, ns, hostKey).Line != seeded.Line {
		t.Error("the seeded key was replaced")
	}
	if storedKey(t, ns, clientKey).Line == seeded.Line {
		t.Error("the host key doubles as the client key")
	}
}

func TestAnUnreadableKeyIsAnErrorAndIsNotReplaced(t *testing.T) {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	installation := ns.Install(t)
	const damaged = "half a key"
	storeEntries(t, ns, map[string]string{hostKey: damaged})

	process := testbed.Run(t, installation.Command(t, installation.NewPod(t), "--ssh-listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"))

	if process.Wait() == 0 || !process.Stderr.Contains("postern-identity", hostKey) {
		t.Errorf("exited with %d, want an error that names the Secret and the key", process.Wait())
	}
	if data := identitySecret(t, ns).Data; string(data[hostKey]) != damaged {
		t.Errorf("the key was replaced; the Secret holds %v", slices.Collect(maps.Keys(data)))
	}
}

// assertServes fails the test unless the gateway presents each of the host keys.
func assertServes(t *testing.T, gateway *testbed.Gateway, keys ...testbed.Key) {
	t.Helper()
	for _, key := range keys {
		var served string
		config := testbed.ClientConfig("nobody")
		config.HostKeyAlgorithms = []string{key.Signer.PublicKey().Type()}
		config.HostKeyCallback = func(_ string, _ net.Addr, key ssh.PublicKey) error {
			served = ssh.FingerprintSHA256(key)
			return errors.New("seen enough")
		}
		if _, err := testbed.Connect(t, gateway.SSHAddr, config); served != key.Fingerprint {
			t.Errorf("the gateway serves %q (%v), want %s", served, err, key.Fingerprint)
		}
	}
}

func newIdentity(t *testing.T) map[string]testbed.Key {
	t.Helper()
	return map[string]testbed.Key{
		hostKey:      testbed.Keygen(t, "-t", "ed25519"),
		ecdsaHostKey: testbed.Keygen(t, "-t", "ecdsa"),
		clientKey:    testbed.Keygen(t, "-t", "ed25519"),
	}
}

func identitySecret(t *testing.T, ns *testbed.Namespace) *corev1.Secret {
	t.Helper()
	secret, err := ns.Cluster.Client.CoreV1().Secrets(ns.Name).Get(t.Context(), "postern-identity", metav1.GetOptions{})
	must(t, err)
	return secret
}

func storedKey(t *testing.T, ns *testbed.Namespace, entry string) testbed.Key {
	t.Helper()
	return testbed.LoadKey(t, testbed.TempFile(t, entry, string(identitySecret(t, ns).Data[entry])))
}

func storeKeys(t *testing.T, ns *testbed.Namespace, keys map[string]testbed.Key) {
	t.Helper()
	entries := map[string]string{}
	for entry, key := range keys {
		entries[entry] = testbed.ReadFile(t, key.Path)
	}
	storeEntries(t, ns, entries)
}

func storeEntries(t *testing.T, ns *testbed.Namespace, entries map[string]string) {
	t.Helper()
	secret := identitySecret(t, ns)
	secret.StringData = entries
	_, err := ns.Cluster.Client.CoreV1().Secrets(ns.Name).Update(t.Context(), secret, metav1.UpdateOptions{})
	must(t, err)
}
