package testbed

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// FastLink logs in as a peer gateway would, and returns the link, so that a test can open streams that send no request.
func FastLink(t testing.TB, conn net.Conn, user string, key Key) *fastlink.Session {
	t.Helper()
	const version = "SSH-2.0-postern link=2"
	_, err := io.WriteString(conn, version+"\r\n")
	must(t, err)
	greetings := version + "\r\n" + ReadLine(t, conn)
	fast, err := fastlink.Start(conn, stream.TCP{}, true, fastlink.DefaultBudget)
	must(t, err)
	config := ClientConfig(user, key)
	config.ClientVersion = fmt.Sprintf("%s %x", version, sha256.Sum256(slices.Concat(fast.Binding, []byte(greetings))))
	_, _, requests, err := ssh.NewClientConn(fast.Control(), "", config)
	must(t, err)
	go ssh.DiscardRequests(requests)
	link := fastlink.NewSession(fast)
	link.Trust()
	return link
}

// ReadLine reads one byte at a time, so that it leaves what follows the line.
func ReadLine(t testing.TB, r io.Reader) string {
	t.Helper()
	var line []byte
	for next := make([]byte, 1); next[0] != '\n'; line = append(line, next[0]) {
		_, err := io.ReadFull(r, next)
		must(t, err)
	}
	return string(line)
}
