package compat

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestLinksBetweenTheVersionsCarryTraffic(t *testing.T) {
	t.Parallel()
	bothWays(t, "%s dials %s", func(t *testing.T, dialler, dialled version) {
		for _, fast := range [][2]bool{{true, true}, {true, false}, {false, true}, {false, false}} {
			t.Run(fmt.Sprintf("fast links %t and %t", fast[0], fast[1]), func(t *testing.T) {
				tryLink(t, dialler, dialled, fast[0], fast[1])
			})
		}
	})
}

func tryLink(t *testing.T, dialler, dialled version, diallerFast, dialledFast bool) {
	nearKey, farKey, backend := testbed.NewKey(t), testbed.NewKey(t), testbed.StartBackend(t)
	imported, exported := testbed.FreeAddr(t), testbed.FreeAddr(t)
	farDir := testbed.NewDir(t, testbed.Authorized("near-key", "near", nearKey.Line),
		testbed.Allows("near-grant", "near: {dial: [%q], listen: [%q]}", backend.Addr, exported))
	far := dialled.startOn(t, farDir, "--identity", farKey.Path, fmt.Sprint("--fast-links=", dialledFast))
	hop := fmt.Sprintf("ssh://near@%s?host_key=%s", far.SSHAddr, farKey.Fingerprint)
	nearDir := testbed.NewDir(t,
		testbed.Rules("import", "- {bind: [%q], proxy: [%q, %q]}", imported, backend.Addr, hop),
		testbed.Rules("export", "- {bind: [%q, %q], proxy: [%q]}", exported, hop, backend.Addr))
	near := dialler.startOn(t, nearDir, "--identity", nearKey.Path, fmt.Sprint("--fast-links=", diallerFast))
	near.WaitLog("the link is up", "false") // the two share no version of the fast link

	var held []*testbed.Stream
	for _, addr := range []string{imported, exported} {
		assertCarriesBulk(t, waitEchoes(t, addr))
		held = append(held, waitEchoes(t, addr))
	}

	farDir.Delete("near-grant")
	for _, stream := range held {
		must(t, stream.SetDeadline(time.Now().Add(testbed.Patience)))
		if _, err := io.ReadAll(stream); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("a stream that lost its grant ended with %v, want a reset", err)
		}
	}
}

// assertCarriesBulk sends more than a stream's first window, half-closes, and expects the whole echo and a clean end.
func assertCarriesBulk(t *testing.T, stream *testbed.Stream) {
	t.Helper()
	sent := make([]byte, 5<<20)
	rand.Read(sent)
	must(t, stream.SetDeadline(time.Now().Add(testbed.Patience)))
	written := make(chan error, 1)
	go func() {
		_, err := stream.Write(sent)
		written <- errors.Join(err, stream.CloseWrite())
	}()
	echoed, err := io.ReadAll(stream)
	must(t, errors.Join(err, <-written))
	if !bytes.Equal(sent, echoed) {
		t.Errorf("the echo of %d bytes differs from the %d that were sent", len(echoed), len(sent))
	}
}
