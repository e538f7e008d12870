package fastlink

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
)

// The certificate proves nothing, and nobody checks it. The peer is authenticated
// by the SSH handshake inside the link, which signs the Binding.
var tlsConfig = sync.OnceValues(func() (*tls.Config, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	return &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},

		InsecureSkipVerify:          true, //nolint:gosec // see above
		SessionTicketsDisabled:      true,
		DynamicRecordSizingDisabled: true,
	}, err
})

// encrypt also returns the channel binding of RFC 9266.
func encrypt(conn net.Conn, client bool) (*tls.Conn, []byte, error) {
	conf, err := tlsConfig()
	if err != nil {
		return nil, nil, err
	}
	encrypted := tls.Server(conn, conf)
	if client {
		encrypted = tls.Client(conn, conf)
	}
	if err := encrypted.Handshake(); err != nil { //nolint:noctx // closing conn ends it
		return nil, nil, err
	}
	state := encrypted.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
	return encrypted, binding, err
}
