package clusters

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/keyutil"

	"github.com/postern-dev/postern/internal/gatewayapi/haproxy"
	"github.com/postern-dev/postern/test/testbed"
)

// writeSHA1Certificate writes a leaf that has its CA's subject and no key identifiers. It passes
// for a root with postern, so only HAProxy refuses it, as it does with the OpenSSL of Debian 12.
func (e *edge) writeSHA1Certificate(secret string) {
	ca, err := rsa.GenerateKey(rand.Reader, 2048)
	must(e.t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(e.t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "old.test"}, SignatureAlgorithm: x509.SHA1WithRSA}
	leaf, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), ca)
	must(e.t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	must(e.t, err)
	leafPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf})
	checker := haproxy.CertificateChecker{Dir: e.t.TempDir()}
	refusals, err := checker.Refusals(e.t.Context(), []string{string(leafPEM) + string(keyPEM)})
	must(e.t, err)
	if len(refusals) == 0 {
		e.t.Skip("this HAProxy's TLS library accepts SHA-1")
	}
	e.Apply(e.t, "Secret", secret, "type: kubernetes.io/tls, stringData: {tls.crt: %q, tls.key: %q}", leafPEM, keyPEM)
}

func (e *edge) awaitListener(name, conditionType string, status metav1.ConditionStatus, message string) {
	e.t.Helper()
	testbed.Eventually(e.t, fmt.Sprintf("the listener %s has %s=%s %s", name, conditionType, status, message), func() bool {
		gateway, err := e.Client.Gateways(e.Namespace.Name).Get(e.t.Context(), "main", metav1.GetOptions{})
		must(e.t, err)
		for _, l := range gateway.Status.Listeners {
			if c := meta.FindStatusCondition(l.Conditions, conditionType); string(l.Name) == name && c != nil {
				return c.Status == status && strings.Contains(c.Message, message)
			}
		}
		return false
	})
}

func TestACertificateThatHAProxyRefusesFailsOnlyItsListener(t *testing.T) {
	e := newEdge(t)
	trust := newCertificate(t, e.GatewayAPI)
	e.writeSHA1Certificate("old")
	const old = "{name: old, port: 443, protocol: HTTPS, hostname: old.test, tls: {certificateRefs: [{name: old}]}}"
	e.SetListeners(t, httpListener, httpsListener, old)
	e.awaitListener("old", "ResolvedRefs", metav1.ConditionFalse, "HAProxy refuses it: ")
	e.awaitListener("old", "Programmed", metav1.ConditionFalse, "HAProxy refuses it: ")
	e.awaitListener("https", "Programmed", metav1.ConditionTrue, "")
	e.awaitListener("https", "OverlappingTLSConfig", metav1.ConditionTrue, "the listener old")
	awaitAnswer(t, e.secureClient(trust), fmt.Sprintf("https://web.test:%d/", e.TargetPort(t, 443)), "10.1.0.1 /")

	must(t, e.Client.HTTPRoutes(e.Namespace.Name).Delete(t.Context(), "web", metav1.DeleteOptions{}))
	e.await("web/", "404")

	e.SetListeners(t, httpListener, httpsListener, strings.Replace(old, "[{name: old}]", "[{name: tls}]", 1))
	e.awaitListener("old", "Programmed", metav1.ConditionTrue, "")
}
