package fastlink

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A recordedConn can only be read.
type recordedConn struct {
	net.Conn
	wire io.Reader
}

func (c recordedConn) Read(p []byte) (int, error) { return c.wire.Read(p) }

func FuzzFramesAreCountedAndNoStreamOpensBeforeLogin(f *testing.F) {
	encode := func(kind, flags byte, id uint32, body string) []byte {
		start := binary.BigEndian.AppendUint32([]byte{0, kind, 0, flags}, id)
		return append(binary.BigEndian.AppendUint32(start, uint32(len(body))), body...)
	}
	login := slices.Concat(encode(typeWindowUpdate, flagSYN, controlID, ""), encode(typeData, 0, controlID, "SSH-2.0"))
	for _, trusted := range []bool{false, true} {
		early, reset := encode(typeData, flagSYN, 3, "early"), encode(typeWindowUpdate, flagRST, 3, "")
		f.Add(slices.Concat(login, early, encode(typePing, flagSYN, 0, ""), reset), trusted)
		f.Add(slices.Concat(login, login), trusted)
		f.Add(login[:len(login)-1], trusted)
	}
	f.Fuzz(func(t *testing.T, wire []byte, trusted bool) {
		read := func(from io.Reader) ([]byte, *Session) {
			s := &Session{budget: stream.Budget{Bytes: DefaultBudget}, streams: map[uint32]*Stream{}}
			s.trusted.Store(trusted)
			passed, _ := io.ReadAll(&tap{Conn: recordedConn{wire: from}, session: s})
			return passed, s
		}
		passed, s := read(bytes.NewReader(wire))
		if trickled, _ := read(iotest.OneByteReader(bytes.NewReader(wire))); !bytes.Equal(passed, trickled) {
			t.Fatal("what passes depends on how the bytes arrive")
		}
		for i, b := range passed {
			if b != wire[i] && (wire[i]&flagRST == 0 || b != wire[i]|flagFIN) {
				t.Fatalf("byte %d is changed, and not to end a stream that is reset", i)
			}
		}
		var held int64
		for id, st := range s.streams {
			if held += st.buffered; !trusted && id != controlID {
				t.Fatalf("a peer that has not logged in has opened stream %d", id)
			}
		}
		if held != s.buffered.Load() || !trusted && max(held, int64(len(passed))) > maxLoginBytes {
			t.Fatalf("of %d bytes, the streams hold %d and the session counts %d", len(passed), held, s.buffered.Load())
		}
	})
}
