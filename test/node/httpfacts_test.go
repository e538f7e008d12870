//go:build node

package node

import (
	"path/filepath"
	"testing"
)

// certificate is the files of a certificate and its key.
type certificate struct{ cert, key string }

// newCertificate makes one for a host name. Without options it signs itself, and is a CA.
func newCertificate(t *testing.T, name string, options ...string) certificate {
	t.Helper()
	dir := t.TempDir()
	c := certificate{filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")}
	run(t, command(t, "openssl", append([]string{
		"req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1",
		"-subj", "/CN=" + name, "-addext", "subjectAltName=DNS:" + name, "-out", c.cert, "-keyout", c.key,
	}, options...)...))
	return c
}

// startHTTPS starts a server in a namespace of its own, with a certificate that ca signed, and returns its URL.
func startHTTPS(t *testing.T, name string, ca certificate) string {
	t.Helper()
	ns := newNamespace(t)
	host := name + "." + ns.name + ".svc"
	leaf := newCertificate(t, host, "-CA", ca.cert, "-CAkey", ca.key)
	ns.kubectl("create", "secret", "tls", "tls", "--cert", leaf.cert, "--key", leaf.key)
	ns.expose(name, 443, 8443)
	ns.startPod(name, "probe", "serve", "/tls/tls.crt", "/tls/tls.key")
	return "https://" + host
}

func TestHTTPFactsTrustsTheImagesRootsAndAPrivateCAOnceItIsGiven(t *testing.T) {
	t.Parallel()
	publicCA := certificate{filepath.Join(nodeDir, "public-ca.crt"), filepath.Join(nodeDir, "public-ca.key")}
	privateCA := newCertificate(t, "ca.test")
	public, private := startHTTPS(t, "public-roster", publicCA), startHTTPS(t, "private-roster", privateCA)
	ns := newNamespace(t)
	ns.deploy("http-facts")
	poll := func(url string) {
		ns.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: oncall, labels: {postern.dev/extension: http-facts}},
  data: {url: %q, interval: 2s}}`, url)
	}
	waitFacts := func(want string) { ns.waitFor(want, "get", "configmap", "facts-oncall", "--output=jsonpath={.data}") }

	poll(public)
	waitFacts("public-roster")
	poll(private)
	ns.waitFor("unknown authority", "logs", "deployment/postern-http-facts")

	// These are the steps of docs/extensions.md.
	ns.kubectl("create", "secret", "generic", "postern-http-facts-ca", "--from-file=ca.crt="+privateCA.cert)
	ns.restart("postern-http-facts")
	waitFacts("private-roster")
	poll(public)
	waitFacts("public-roster")
}
