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
	// fastLink is a word in the identification string. Each further version of the
	// link gets a word of its own beside it.
	fastLink = "link=1"
)

// IsPostern reports whether an identification string is that of a postern.
func IsPostern(version []byte) bool { return bytes.HasPrefix(version, []byte(software)) }

// Options say what to offer a peer that is a postern too.
type Options struct {
	// PlainSSH turns fast links off.
	PlainSSH bool
	// LinkBuffer is the budget of a fast link, in bytes. Zero gives the default.
	LinkBuffer int64
}

var errIntercepted = errors.New("someone in between has opened the link's encryption, or altered its greeting")

// Greet exchanges identification strings, and returns what to run SSH over. If both
// offer a fast link, that is a stream inside it. The strings in there hold the link's
// binding and are signed in the SSH handshake, so that the keys and pins which prove
// the SSH connection prove the link. Closing conn ends the greeting.
func Greet(conn net.Conn, client bool, options Options) (*Transport, error) {
	version := software + " " + fastLink
	if options.PlainSSH {
		version = software
	}
	heard := &listening{Conn: stream.Direct(conn)}
	outer := stream.NewBuffered(heard)
	theirs, err := exchange(outer, version)
	if err != nil {
		return nil, fmt.Errorf("no SSH greeting: %w", err)
	}
	if options.PlainSSH || !IsPostern([]byte(theirs)) || !slices.Contains(strings.Fields(theirs), fastLink) {
		t := newTransport(outer, heard, version)
		if !client && strings.HasPrefix(theirs, "SSH-2.0-OpenSSH_") {
			t.Algorithms.Ciphers = ciphersFor(outer, len(theirs))
		}
		return t, nil
	}

	_, _ = io.CopyN(io.Discard, outer, int64(len(theirs))) // it is buffered
	session, err := fastlink.Start(outer, client, cmp.Or(options.LinkBuffer, fastlink.DefaultBudget))
	if err != nil {
		return nil, fmt.Errorf("start a fast link: %w", err)
	}
	greetings := []string{version + "\r\n", theirs}
	if !client {
		slices.Reverse(greetings)
	}
	inner, version := stream.NewBuffered(session.Control()), software+" "+fastLink+" "+proof(session.Binding, greetings)
	if theirs, err = exchange(inner, version); err != nil || theirs != version+"\r\n" {
		_ = inner.Close()
		return nil, cmp.Or(err, errIntercepted)
	}
	t := newTransport(inner, heard, version)
	t.fast = session
	return t, nil
}

// proof covers the greetings too, the client's first. They travel in the clear, and
// someone in between could otherwise talk both ends down to an older version.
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

// ciphersFor offers an OpenSSH client only AES-GCM if it has that. It would choose
// ChaCha20, which in Go is several times slower. OpenSSH sends its list unasked.
func ciphersFor(conn *stream.Buffered, skip int) []string {
	const lengthSize, longest = 4, 3 << 10
	if start, err := conn.Peek(skip + lengthSize); err == nil {
		packet, _ := conn.Peek(skip + lengthSize + int(min(binary.BigEndian.Uint32(start[skip:]), longest)))
		if bytes.Count(packet, []byte(ssh.CipherAES128GCM)) == 2 { // once for each direction
			return []string{ssh.CipherAES128GCM, ssh.CipherAES256GCM}
		}
	}
	return algorithms().Ciphers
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
