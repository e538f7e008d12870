package sshwire

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const offer = software + " " + fastLink

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns both ends of a connection. Unlike net.Pipe, it lets both speak first.
func connect(t *testing.T) (dialled, accepted net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	dialled, err = new(net.Dialer).DialContext(t.Context(), "tcp", listener.Addr().String())
	must(t, err)
	accepted, err = listener.Accept()
	must(t, err)
	watchdog := time.AfterFunc(20*time.Second, func() { t.Error("the test hangs"); dialled.Close() })
	t.Cleanup(func() { watchdog.Stop(); dialled.Close(); accepted.Close() })
	return dialled, accepted
}

// logIn runs one end of a link up to the end of the SSH handshake.
func logIn(conn net.Conn, client bool, hostKey ssh.Signer) error {
	transport, err := Greet(conn, client, Options{})
	if err != nil {
		conn.Close()
		return err
	}
	if client {
		conf := &ssh.ClientConfig{ClientVersion: transport.Version, HostKeyCallback: ssh.FixedHostKey(hostKey.PublicKey())}
		_, _, _, err = ssh.NewClientConn(transport, "", conf)
		return err
	}
	conf := &ssh.ServerConfig{ServerVersion: transport.Version, NoClientAuth: true}
	conf.AddHostKey(hostKey)
	_, _, _, err = ssh.NewServerConn(transport, conf)
	return err
}

// A side is a relay's connection to one end of the link.
type side struct {
	net.Conn
	greeting string // what to tell that end, in place of the other's first line
}

// takeLine reads the first line, and leaves the rest.
func takeLine(conn io.Reader) (line []byte) {
	for next := make([]byte, 1); !bytes.HasSuffix(line, []byte("\n")); line = append(line, next...) {
		if _, err := conn.Read(next); err != nil {
			break
		}
	}
	return line
}

func openTLS(conn net.Conn, asClient bool) side {
	_, _ = io.WriteString(conn, offer+"\r\n")
	takeLine(conn)
	session, err := fastlink.Start(conn, stream.TCP{}, asClient, fastlink.DefaultBudget)
	if err != nil {
		return side{Conn: conn}
	}
	return side{Conn: session.Control()}
}

func TestAManInTheMiddleCanRelayALinkButNeitherDecryptNorAlterIt(t *testing.T) {
	hostKey, err := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	must(t, err)
	greeting := func(line string) func(net.Conn, bool) side {
		return func(conn net.Conn, _ bool) side { return side{conn, line + "\r\n"} }
	}
	for name, c := range map[string]struct {
		meet    func(conn net.Conn, asClient bool) side
		refusal string
	}{
		"it changes nothing":     {greeting(offer), ""},
		"it opens TLS":           {openTLS, errIntercepted.Error()},
		"it hides the offer":     {greeting(software), "ssh: handshake failed"},
		"it alters the versions": {greeting(offer + " link=3"), errIntercepted.Error()},
		"it opens TLS, and tells each end its own binding": {func(conn net.Conn, asClient bool) side {
			opened := openTLS(conn, asClient)
			inner := stream.NewBuffered(opened.Conn)
			own, _ := inner.Peek(len(offer+" \r\n") + 64)
			return side{inner, string(own)}
		}, "ssh: handshake failed"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client, toClient := connect(t)
			toServer, server := connect(t)
			go func() {
				sides := []side{c.meet(toClient, false), c.meet(toServer, true)}
				for i, to := range sides {
					go func() {
						defer to.Close()
						from := sides[1-i]
						if line := takeLine(from); to.greeting == "" {
							to.greeting = string(line)
						}
						_, _ = io.Copy(struct{ io.Writer }{to}, io.MultiReader(strings.NewReader(to.greeting), from))
					}()
				}
			}()
			var clientErr, serverErr error
			var wg sync.WaitGroup
			wg.Go(func() { clientErr = logIn(client, true, hostKey) })
			wg.Go(func() { serverErr = logIn(server, false, hostKey) })
			wg.Wait()
			if err := errors.Join(clientErr, serverErr); c.refusal == "" {
				must(t, err)
			} else if clientErr == nil || serverErr == nil || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("the client got %v and the server %v, want both to fail, with %q", clientErr, serverErr, c.refusal)
			}
		})
	}
}
