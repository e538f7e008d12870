package stream

// A RefusalCode classifies a Refusal. The values are those of RFC 4254 section 5.1, and are part of the fast link's protocol too.
type RefusalCode uint32

// The codes.
const (
	Prohibited    RefusalCode = 1
	ConnectFailed RefusalCode = 2
	Unsupported   RefusalCode = 3
	OverLimit     RefusalCode = 4
)

// A Refusal is the answer to a request for a stream that is not served, over any transport.
type Refusal struct {
	Code   RefusalCode
	Reason string
	// MayAsk means that the user could ask for approval. It is not sent, so a front adds that to the Reason.
	MayAsk bool
}

func (r *Refusal) Error() string { return "the stream was refused: " + r.Reason }
