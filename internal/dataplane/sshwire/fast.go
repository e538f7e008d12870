package sshwire

// On a fast link each stream starts with a message that holds what SSH's channel
// open would, and its answer starts with a message too. Bytes may follow either at once.

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/dataplane/fastlink"
	"github.com/postern-dev/postern/internal/dataplane/stream"
)

type openMessage struct {
	ChannelType string
	Payload     []byte
}

// An answerMessage with no Rejection accepts the stream.
type answerMessage struct {
	Rejection uint32
	Reason    string
}

const maxMessageSize = 8 << 10

func writeMessage[M openMessage | answerMessage](w io.Writer, message M) error {
	body := ssh.Marshal(message)
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

func readMessage[M openMessage | answerMessage](r io.Reader) (message M, err error) {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return message, err
	}
	if binary.BigEndian.Uint32(size[:]) > maxMessageSize {
		return message, fmt.Errorf("a message is longer than %d bytes", maxMessageSize)
	}
	body := make([]byte, binary.BigEndian.Uint32(size[:]))
	if _, err := io.ReadFull(r, body); err != nil {
		return message, err
	}
	return message, ssh.Unmarshal(body, &message)
}

func (t *Transport) openFast(ctx context.Context, open openMessage, early *stream.Early) (stream.Conn, error) {
	st, err := t.fast.Open()
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, st.Reset)
	var answer answerMessage
	err = writeMessage(st, open)
	if err == nil {
		early.During(st, func() bool {
			answer, err = readMessage[answerMessage](st)
			return answer.Rejection != 0
		})
	}
	switch {
	case !stop():
		return nil, context.Cause(ctx)
	case err != nil:
		err = fmt.Errorf("no answer to the open: %w", err)
	case answer.Rejection != 0:
		err = &stream.Refusal{Code: stream.RefusalCode(answer.Rejection), Reason: answer.Reason}
	default:
		return st, nil
	}
	st.Reset()
	return nil, err
}

func (t *Transport) serveFast(d *dispatcher) {
	for {
		st, err := t.fast.Accept()
		if err != nil {
			return
		}
		incoming := fastStream{st}
		d.dispatch(incoming.refuse, func() { incoming.serve(d) })
	}
}

// A fastStream is one that the peer has opened. Its early bytes stay in the link's buffer until it is accepted.
type fastStream struct{ *fastlink.Stream }

func (s fastStream) serve(d *dispatcher) {
	const requestTimeout = 30 * time.Second
	timer := time.AfterFunc(requestTimeout, s.Reset)
	open, err := readMessage[openMessage](s)
	if !timer.Stop() || err != nil {
		s.Reset()
		return
	}
	d.offer(open, s.accept, s.refuse)
}

func (s fastStream) accept() (stream.Conn, error) {
	if err := writeMessage(s, answerMessage{}); err != nil {
		s.Reset()
		return nil, err
	}
	return s.Stream, nil
}

func (s fastStream) refuse(refusal *stream.Refusal) {
	reason := refusal.Reason[:min(len(refusal.Reason), maxMessageSize/2)]
	_ = writeMessage(s, answerMessage{uint32(refusal.Code), reason})
	_ = s.Close()
}
