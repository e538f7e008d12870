package sshwire

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

const (
	software = "SSH-2.0-postern"
	// fastLink is a word in the identification string. Each version of the link has a word of its own,
	// and two ends that share none use plain SSH.
	fastLink = "link=2"
	// joinWord is followed by the ID of the link that a bulk connection belongs to. The ID is no secret, and grants nothing.
	joinWord = "join="
	// connectWord, in the first identification string, distinguishes postern connect from a gateway.
	connectWord = "connect"
)

// IsPostern reports whether an identification string is that of a postern.
func IsPostern(version []byte) bool { return bytes.HasPrefix(version, []byte(software)) }

// Options configure what is offered to a peer that is a postern too.
type Options struct {
	// PlainSSH turns fast links off.
	PlainSSH bool
	// LinkBuffer is the budget of a fast link, in bytes. Zero gives the default.
	LinkBuffer int64
	// Connect tells the server that this is postern connect, which may sign in.
	Connect bool
	// Join is the ID of a link, if this is to be one of its bulk connections.
	Join string
}

// PeerIsPostern reports whether the peer has greeted as a postern.
func (t *Transport) PeerIsPostern() bool { return IsPostern([]byte(t.peerGreeting)) }

// PeerIsGateway reports whether the peer has greeted as a postern other than postern connect.
func (t *Transport) PeerIsGateway() bool {
	return t.PeerIsPostern() && !slices.Contains(strings.Fields(t.peerGreeting), connectWord)
}

var errIntercepted = errors.New("a man in the middle has decrypted the link, or altered its greeting")

// Greet exchanges identification strings, and returns what to run SSH over. If both
// offer a fast link, that is a stream inside it. The identification strings on that stream contain the link's
// channel binding and are signed in the SSH handshake, so the keys and pins that authenticate
// the SSH connection also authenticate the link. Closing conn aborts the greeting.
func Greet(conn net.Conn, client bool, options Options) (*Transport, error) {
	version := software + " " + fastLink
	if options.PlainSSH {
		version = software
	}
	if options.Connect {
		version += " " + connectWord
	}
	if options.Join != "" {
		version += " " + joinWord + options.Join
	}
	watched := &watchedConn{Conn: stream.Direct(conn)}
	outer := stream.NewBuffered(watched)
	theirs, err := exchange(outer, version)
	if err != nil {
		return nil, fmt.Errorf("no SSH greeting: %w", err)
	}
	if options.PlainSSH || !IsPostern([]byte(theirs)) || !slices.Contains(strings.Fields(theirs), fastLink) {
		t := newTransport(outer, watched, version)
		t.peerGreeting = theirs
		// OpenSSH would choose ChaCha20, which in Go is several times slower than AES-GCM.
		if !client && strings.HasPrefix(theirs, "SSH-2.0-OpenSSH_") && offersGCM(outer, len(theirs)) {
			t.Algorithms.Ciphers = []string{ssh.CipherAES128GCM, ssh.CipherAES256GCM}
		}
		return t, nil
	}

	_, _ = io.CopyN(io.Discard, outer, int64(len(theirs))) // cannot fail, as the line is buffered
	fast, err := fastlink.Start(outer.WithoutBatching(), stream.TCPOf(conn), client, cmp.Or(options.LinkBuffer, fastlink.DefaultBudget))
	if err != nil {
		return nil, fmt.Errorf("start a fast link: %w", err)
	}
	greetings := []string{version + "\r\n", theirs}
	if !client {
		slices.Reverse(greetings)
	}
	id := proof(fast.Binding, greetings)
	inner, version := stream.NewBuffered(fast.Control()), software+" "+fastLink+" "+id
	theirProof, err := exchange(inner, version)
	if err != nil || theirProof != version+"\r\n" {
		_ = inner.Close()
		return nil, cmp.Or(err, errIntercepted)
	}
	t := newTransport(inner, watched, version)
	t.fastConn, t.fast, t.id, t.peerGreeting = fast, fastlink.NewSession(fast), id, theirs
	return t, nil
}

// proof covers the greetings too, the client's first. They travel in the clear, and
// a man in the middle could otherwise downgrade both ends to an older version.
func proof(binding []byte, greetings []string) string {
	sum := sha256.Sum256(slices.Concat(binding, []byte(strings.Join(greetings, ""))))
	return hex.EncodeToString(sum[:])
}

// exchange returns the peer's first line, and leaves it to be read.
func exchange(conn *stream.Buffered, version string) (string, error) {
	const longest = 255
	if _, err := io.WriteString(conn, version+"\r\n"); err != nil {
		return "", err
	}
	for n := 1; ; n++ {
		if line, err := conn.Peek(n); err != nil || line[n-1] == '\n' || n == longest {
			return string(line), err
		}
	}
}

// offersGCM reports whether the KEXINIT (RFC 4253 section 7.1) after the first skip bytes lists AES-GCM for both
// directions. It leaves the packet to be read. OpenSSH sends it without waiting for the server's.
func offersGCM(conn *stream.Buffered, skip int) bool {
	const lengthSize, paddingLengthSize, longest = 4, 1, 3 << 10
	start, err := conn.Peek(skip + lengthSize)
	if err != nil {
		return false
	}
	peeked, _ := conn.Peek(skip + lengthSize + int(min(binary.BigEndian.Uint32(start[skip:]), longest)))
	var kexInit struct {
		Cookie                                        [16]byte `sshtype:"20"`
		KeyExchanges, HostKeys, CiphersIn, CiphersOut []string
		Rest                                          []byte `ssh:"rest"`
	}
	err = ssh.Unmarshal(peeked[min(len(peeked), skip+lengthSize+paddingLengthSize):], &kexInit)
	return err == nil && slices.Contains(kexInit.CiphersIn, ssh.CipherAES128GCM) && slices.Contains(kexInit.CiphersOut, ssh.CipherAES128GCM)
}

// algorithms leaves out SHA-1 and the classic Diffie-Hellman groups, which cost
// the server far more than a client that never logs in.
func algorithms() ssh.Config {
	return ssh.Config{
		KeyExchanges: []string{
			ssh.KeyExchangeMLKEM768X25519, ssh.KeyExchangeCurve25519,
			ssh.KeyExchangeECDHP256, ssh.KeyExchangeECDHP384, ssh.KeyExchangeECDHP521,
		},
		Ciphers: ssh.SupportedAlgorithms().Ciphers,
		MACs:    []string{ssh.HMACSHA256ETM, ssh.HMACSHA512ETM, ssh.HMACSHA256, ssh.HMACSHA512},
	}
}
