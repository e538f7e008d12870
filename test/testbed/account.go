package testbed

import (
	"net"
	"path/filepath"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Account is an identity at a Cluster, and the way there.
type Account struct {
	// Addr is the host and port that the account dials for the API server.
	Addr string
	// Namespace is the account's default namespace. The admin has none.
	Namespace string

	ca    []byte
	token string
}

// Via returns the same account, reaching the API server through relay.
func (a Account) Via(relay *Relay) Account {
	a.Addr = relay.Addr
	return a
}

// Kubeconfig writes a kubeconfig for the account and returns its path.
func (a Account) Kubeconfig(t testing.TB) string {
	t.Helper()
	const name = "testbed"
	path := filepath.Join(t.TempDir(), "kubeconfig")
	err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + a.Addr, CertificateAuthorityData: a.ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: a.token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name, Namespace: a.Namespace}},
		CurrentContext: name,
	}, path)
	must(t, err)
	return path
}

// Client returns a client that acts as the account, with no rate limit and a connection of its own.
func (a Account) Client(t testing.TB) kubernetes.Interface {
	t.Helper()
	client, err := kubernetes.NewForConfig(&rest.Config{
		Host:            "https://" + a.Addr,
		BearerToken:     a.token,
		TLSClientConfig: rest.TLSClientConfig{CAData: a.ca},
		Dial:            new(net.Dialer).DialContext, // client-go shares transports that have no dialer
		QPS:             -1,
		WarningHandler:  rest.NoWarnings{},
	})
	must(t, err)
	return client
}
