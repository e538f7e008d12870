package sshserver

import (
	"bytes"
	"crypto/ed25519"
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/sshwire"
)

// A forger offers one key, and signs with another.
type forger struct{ offered, signer ssh.Signer }

func (f forger) PublicKey() ssh.PublicKey { return f.offered.PublicKey() }

func (f forger) Sign(rand io.Reader, data []byte) (*ssh.Signature, error) {
	return f.signer.Sign(rand, data)
}

func TestABulkConnectionMustProveTheUserAndKeyOfALinkThatIsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, key := newServer()
		logIn := func(join, user string, with ssh.Signer) (*sshwire.Transport, error) {
			conn := dialOverPipe(t, server)
			transport, err := sshwire.Greet(conn, true, sshwire.Options{Join: join})
			if err == nil {
				_, _, _, err = ssh.NewClientConn(transport, "", &ssh.ClientConfig{
					User: user, Auth: []ssh.AuthMethod{ssh.PublicKeys(with)},
					HostKeyCallback: ssh.FixedHostKey(key.PublicKey()), ClientVersion: transport.Version,
				})
			}
			synctest.Wait()
			return transport, err
		}
		link, err := logIn("", "alice", key)
		if err != nil {
			t.Fatal(err)
		}
		other, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))) // the type is supported
		for name, c := range map[string]struct {
			join, user string
			key        ssh.Signer
			works      bool
		}{
			"the link's own":      {link.ID(), "alice", key, true},
			"another user":        {link.ID(), "carol", key, false},
			"another key":         {link.ID(), "alice", other, false},
			"only the public key": {link.ID(), "alice", forger{key, other}, false},
			"another link's ID":   {strings.Repeat("0", len(link.ID())), "alice", key, false},
		} {
			if _, err := logIn(c.join, c.user, c.key); (err == nil) != c.works {
				t.Errorf("%s: got %v", name, err)
			}
		}
		link.Close()
		synctest.Wait()
		if _, err := logIn(link.ID(), "alice", key); err == nil {
			t.Error("a connection joined a link that has ended")
		}
	})
}
