//go:build linux

package conformance

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// The node has a network of its own, so nothing else can hold these.
const (
	nodeName     = "node"
	bridge       = "pods"
	nodeIP       = "10.244.0.1"
	apiPort      = "6443"
	serviceRange = "10.96.0.0/16"
	etcdURL      = "http://127.0.0.1:2379"
)

// cluster has one node, on which Deployments run and Services work, and the Gateway API's CRDs.
type cluster struct {
	client     kubernetes.Interface
	kubeconfig string
	ca         []byte
}

func startCluster(t *testing.T) *cluster {
	c := newCredentials(t)
	startDaemon(t, "etcd",
		"--data-dir="+scratchPath("etcd"),
		"--listen-client-urls="+etcdURL,
		"--advertise-client-urls="+etcdURL)
	startDaemon(t, "kube-apiserver",
		"--etcd-servers="+etcdURL,
		"--advertise-address="+nodeIP,
		"--secure-port="+apiPort,
		"--tls-cert-file="+scratchPath("serving.crt"),
		"--tls-private-key-file="+scratchPath("serving.key"),
		"--token-auth-file="+scratchPath("tokens.csv"),
		"--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+scratchPath("signing.key"),
		"--service-account-signing-key-file="+scratchPath("signing.key"),
		"--service-cluster-ip-range="+serviceRange)
	err := poll(t.Context(), time.Minute, func(ctx context.Context) bool {
		return t.Failed() || c.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil
	})
	if err != nil || t.Failed() {
		t.Fatal("the API server did not become ready")
	}

	// Before the garbage collector starts, as it looks for new kinds only twice a minute.
	c.kubectl(t, "create", "--filename", os.Getenv(crdVariable))
	c.kubectl(t, "wait", "--for=condition=Established", "customresourcedefinitions", "--all")
	_, err = c.client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeIP}}},
	}, metav1.CreateOptions{})
	must(t, err)

	startDaemon(t, "kube-controller-manager",
		"--kubeconfig="+c.kubeconfig,
		"--leader-elect=false",
		"--secure-port=0",
		"--kube-api-qps=500",
		"--kube-api-burst=500",
		"--controllers=deployment,replicaset,endpoint,endpointslice,endpointslicemirroring,garbagecollector,namespace,serviceaccount")
	startDaemon(t, "kube-proxy",
		"--kubeconfig="+c.kubeconfig,
		"--hostname-override="+nodeName,
		"--proxy-mode=nftables",
		// Zero leaves the kernel's settings, which the whole machine shares, alone.
		"--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0")
	startKubelet(t, c)
	return c
}

// newCredentials writes the API server's keys, and a kubeconfig that may do anything.
func newCredentials(t *testing.T) *cluster {
	servingCerts, servingKey, err := cert.GenerateSelfSignedCertKey(nodeIP, nil, nil)
	must(t, err)
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	must(t, err)
	token := rand.Text()
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"test": {Server: "https://" + nodeIP + ":" + apiPort, CertificateAuthorityData: servingCerts},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"admin": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "admin"}},
		CurrentContext: "test",
	})
	must(t, err)
	for name, content := range map[string][]byte{
		"serving.crt": servingCerts,
		"serving.key": servingKey,
		"signing.key": signingKey,
		"tokens.csv":  []byte(token + ",admin,admin,system:masters\n"),
		"kubeconfig":  kubeconfig,
	} {
		must(t, os.WriteFile(scratchPath(name), content, 0o600))
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	must(t, err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	return &cluster{client: client, kubeconfig: scratchPath("kubeconfig"), ca: servingCerts}
}

// startDaemon runs a program until the test has ended, and fails the test if it exits sooner.
func startDaemon(t *testing.T, program string, args ...string) {
	ctx, kill := context.WithCancel(context.Background())
	t.Cleanup(kill)
	cmd := exec.CommandContext(ctx, program, args...)
	must(t, startLogged(cmd, logPath(program)))
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		if err := cmd.Wait(); ctx.Err() == nil {
			t.Errorf("%s exited: %v\n%s", program, err, (&logReader{path: logPath(program)}).next())
		}
	}()
	t.Cleanup(func() {
		kill()
		<-exited
	})
}

func (c *cluster) kubectl(t *testing.T, args ...string) {
	t.Helper()
	must(t, run("", "kubectl", append([]string{"--kubeconfig", c.kubeconfig, "--cache-dir", scratchPath("kubectl")}, args...)...))
}

func poll(ctx context.Context, limit time.Duration, condition func(context.Context) bool) error {
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, limit, true, func(ctx context.Context) (bool, error) {
		return condition(ctx), nil
	})
}
