package testbed

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// apiServerPatience allows for several API servers starting at once on a small machine.
const apiServerPatience = 2 * time.Minute

// Cluster is a real etcd and kube-apiserver on loopback, with RBAC and ServiceAccount tokens.
// It has no nodes and no controllers.
type Cluster struct {
	// Admin may do anything.
	Admin Account
	// Client acts as Admin.
	Client kubernetes.Interface

	dir, etcdURL    string
	etcd, apiServer *daemon
}

// lazyCluster starts on first use, and lasts as long as the test binary.
type lazyCluster struct {
	mu      sync.Mutex
	cluster *Cluster
}

var shared, second lazyCluster

// SharedCluster returns the cluster that all tests of this binary share, starting it on first use.
// Tests keep apart by taking a NewNamespace each, and must not stop its API server.
func SharedCluster(t testing.TB) *Cluster {
	t.Helper()
	return shared.get(t)
}

// SecondCluster is another shared cluster, for tests that link two.
func SecondCluster(t testing.TB) *Cluster {
	t.Helper()
	return second.get(t)
}

func (l *lazyCluster) get(t testing.TB) *Cluster {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cluster == nil {
		dir, err := os.MkdirTemp(buildDir, "cluster") // Main removes it
		must(t, err)
		c := &Cluster{dir: dir}
		c.start(t)
		l.cluster = c
	}
	return l.cluster
}

// StartCluster starts a cluster for this test alone. That takes seconds: to keep one client from
// the API server, a Relay to the shared cluster will do.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	c := &Cluster{dir: t.TempDir()}
	t.Cleanup(func() {
		c.apiServer.kill()
		c.etcd.kill()
	})
	c.start(t)
	return c
}

func (c *Cluster) start(t testing.TB) {
	t.Helper()
	c.createCredentials(t)
	c.etcdURL = "http://" + FreeAddr(t)
	c.startEtcd(t)
	c.StartAPIServer(t)
}

func (c *Cluster) startEtcd(t testing.TB) {
	t.Helper()
	c.etcd = startDaemon(t, c.dir, Tool(t, "etcd"),
		"--data-dir="+c.path("etcd"),
		"--listen-client-urls="+c.etcdURL,
		"--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls=http://127.0.0.1:0",
	)
}

// createCredentials writes the API server's keys, and sets Admin and Client.
func (c *Cluster) createCredentials(t testing.TB) {
	t.Helper()
	servingCerts, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	c.Admin = Account{Addr: FreeAddr(t), ca: servingCerts, token: rand.Text()}
	c.Client = c.Admin.Client(t)
	for name, content := range map[string][]byte{
		"serving.crt": servingCerts,
		"serving.key": servingKey,
		"signing.key": signingKey,
		"tokens.csv":  []byte(c.Admin.token + ",admin,admin,system:masters\n"),
	} {
		must(t, os.WriteFile(c.path(name), content, 0o600))
	}
}

// StopAPIServer kills the API server. etcd keeps the objects.
func (c *Cluster) StopAPIServer() {
	c.apiServer.kill()
}

// StartAPIServer brings a stopped API server back at the same address, and waits until it is
// ready. It has forgotten its past events, so a watcher that missed any must list again.
func (c *Cluster) StartAPIServer(t testing.TB) {
	t.Helper()
	c.apiServer = startDaemon(t, c.dir, Tool(t, "kube-apiserver"),
		"--etcd-servers="+c.etcdURL,
		"--bind-address=127.0.0.1",
		"--secure-port="+Port(c.Admin.Addr),
		// A loopback address may be advertised as long as it is not published as an endpoint.
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--tls-cert-file="+c.path("serving.crt"),
		"--tls-private-key-file="+c.path("serving.key"),
		"--token-auth-file="+c.path("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+c.path("signing.key"),
		"--service-account-signing-key-file="+c.path("signing.key"),
		"--service-cluster-ip-range=10.96.0.0/16",
	)
	Within(t, apiServerPatience, "the API server is ready", func() bool {
		c.etcd.assertRunning(t)
		c.apiServer.assertRunning(t)
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil
	})
}

func (c *Cluster) path(name string) string {
	return filepath.Join(c.dir, name)
}
