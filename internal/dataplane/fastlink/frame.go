package fastlink

import (
	"encoding/binary"

	"github.com/postern-dev/postern/internal/dataplane/stream"
)

// A kind says what a frame means. The values are part of the protocol, which docs/fast-link.md describes.
type kind byte

// The frames of a connection. Their stream is zero.
const (
	kindHello   kind = iota + 1 // value is the window that the peer's streams start with
	kindControl                 // value bytes of the SSH connection follow
	kindBye                     // nothing follows, and the receiver closes the connection
	kindJoin                    // the client has attached this bulk connection, so the server may move streams to it
	kindBusy                    // value is how many bulk connections the server could use
	kindLimited                 // socket buffers limit what the server sends
)

// The frames of a stream.
const (
	kindOpen    kind = iota + 16
	kindData         // value bytes follow
	kindEnd          // no more data follows
	kindClose        // after an end: the sender will read no more
	kindReset        // the stream broke
	kindCredit       // the receiver may send value more bytes
	kindBlocked      // the sender has run out of credit
	kindMove         // the sender wants to continue on the connection whose number is value
	kindMoved        // all that came before the move has arrived
	kindStay         // that connection is closed, or about to be
)

const (
	headerSize = 13
	maxPayload = stream.ChunkSize
)

// A header starts each frame.
type header struct {
	kind   kind
	stream uint64 // odd if the client opened it
	value  uint32
}

func (h header) appendTo(b []byte) []byte {
	return binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(append(b, byte(h.kind)), h.stream), h.value)
}

func parseHeader(b *[headerSize]byte) header {
	return header{kind(b[0]), binary.BigEndian.Uint64(b[1:]), binary.BigEndian.Uint32(b[9:])}
}

// A protocolError is something that no postern sends. It ends the connection.
type protocolError string

func (e protocolError) Error() string { return "the peer broke the link's protocol: " + string(e) }
