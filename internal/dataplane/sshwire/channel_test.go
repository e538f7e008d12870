package sshwire

import (
	"errors"
	"io"
	"sync"
	"testing"
	"testing/synctest"

	"golang.org/x/crypto/ssh"
)

// unawareChannel is a channel whose peer has yet to see that it was closed.
type unawareChannel struct {
	ssh.Channel
	incoming io.Reader
}

func (c unawareChannel) Read(p []byte) (int, error)                   { return c.incoming.Read(p) }
func (unawareChannel) SendRequest(string, bool, []byte) (bool, error) { return false, nil }
func (unawareChannel) Close() error                                   { return nil }

func TestWhatArrivesAfterAResetIsNeitherKeptNorDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // in which a write that nobody takes is a deadlock
		incoming, peer := io.Pipe()
		requests := make(chan *ssh.Request)
		var wg sync.WaitGroup
		channel := new(Transport).adopt(&wg, unawareChannel{incoming: incoming}, requests)

		channel.Reset()
		if _, err := peer.Write(make([]byte, 1<<20)); err != nil {
			t.Error(err)
		}
		if n, err := channel.Read(make([]byte, 1)); n != 0 || !errors.Is(err, errReset) {
			t.Errorf("read %d bytes and %v, want none and errReset", n, err)
		}

		peer.Close()
		close(requests)
		wg.Wait()
	})
}
