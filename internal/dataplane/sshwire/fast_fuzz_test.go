package sshwire

import (
	"bytes"
	"testing"
)

// The stream's own bytes follow a message at once, so reading one too many would lose data.
func FuzzAMessageIsReadExactly(f *testing.F) {
	var open, answer bytes.Buffer
	if writeMessage(&open, openMessage{DirectTCP, []byte("payload")}) != nil || writeMessage(&answer, answerMessage{1, "no"}) != nil {
		f.Fatal("cannot write to a buffer")
	}
	for _, seed := range []string{
		open.String() + "early bytes", answer.String(), "\x00\x00\x00\x00", "\xff\xff\xff\xff", "\x00\x00\x00\x08\xff\xff\xff\xff",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, wire []byte) {
		assertReadExactly[openMessage](t, wire)
		assertReadExactly[answerMessage](t, wire)
	})
}

func assertReadExactly[M openMessage | answerMessage](t *testing.T, wire []byte) {
	t.Helper()
	reader := bytes.NewReader(wire)
	message, err := readMessage[M](reader)
	taken := wire[:len(wire)-reader.Len()]
	if len(taken) > 4+maxMessageSize {
		t.Fatalf("it read %d bytes", len(taken))
	} else if err != nil {
		return
	}
	var written bytes.Buffer
	if err := writeMessage(&written, message); err != nil || !bytes.Equal(written.Bytes(), taken) {
		t.Fatalf("%q is read as %+v, which is written %q (%v)", taken, message, written.Bytes(), err)
	}
}
