// Package sessions lists the logins, reverse listeners and streams that are open, for draining, for
// postern who and for the metrics. It writes no log, decides nothing, and imports no Kubernetes package.
package sessions

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern-dev/postern/internal/metrics"
	"github.com/postern-dev/postern/internal/printable"
)

// A Type is a kind of Session.
type Type string

// The types of Session.
const (
	Login    Type = "login"
	Listener Type = "listener"
	Stream   Type = "stream"
)

var (
	sentBytes     = metrics.Bytes.WithLabelValues("sent")
	receivedBytes = metrics.Bytes.WithLabelValues("received")
)

// A Subject is who did what, and by which grant. Streams of rules have no user.
type Subject struct {
	User      string `json:"user,omitempty"`
	Key       string `json:"key,omitempty"`
	Source    string `json:"source,omitempty"`
	Action    string `json:"action,omitempty"`
	Target    string `json:"target,omitempty"`
	ConfigMap string `json:"configMap,omitempty"`
	// Issuer is the one that the key is signed in with.
	Issuer string `json:"issuer,omitempty"`
	// Service is the NAMESPACE/NAME that the target leads to. Address is the one that the gateway dialled.
	Service string `json:"service,omitempty"`
	Address string `json:"address,omitempty"`
	// Grant is the pattern or the selector that admitted a stream or a listener, as it is written in ConfigMap. Grantee is the user or
	// group:NAME whose entry has it.
	Grant   string `json:"grant,omitempty"`
	Grantee string `json:"grantee,omitempty"`
	// Approval is the ID of the request that admitted a stream.
	Approval string `json:"approval,omitempty"`
	// CA is the fingerprint of the key that signed the login's certificate. The serial is in decimal, and is text because it may be too
	// large for a JSON number.
	CA         string `json:"ca,omitempty"`
	CertID     string `json:"certID,omitempty"`
	CertSerial string `json:"certSerial,omitempty"`
}

// Printable returns the Subject with the fields that a client chooses made safe to print.
func (s Subject) Printable() Subject {
	s.User, s.Target, s.CertID, s.Grant = Clip(s.User), Clip(s.Target), Clip(s.CertID), Clip(s.Grant)
	return s
}

// Clip shortens a client's text and escapes it. JSON escapes only some of the characters that control a terminal.
func Clip(text string) string {
	const longest = 1024
	if len(text) > longest {
		text = strings.Clone(text[:longest]) // so that the rest can be freed
	}
	return printable.String(text)
}

// Traffic is what a stream has carried.
type Traffic struct {
	Sent     int64 `json:"bytesSent"`
	Received int64 `json:"bytesReceived"`
}

// A Session is an open login, listener or stream. Its exported fields never change.
type Session struct {
	ID      uint64
	Type    Type
	Subject Subject
	Since   time.Time

	sent, received atomic.Int64
	cut            atomic.Pointer[DisconnectFunc]
}

// A DisconnectFunc closes a Session for an administrator. It must not block, and may be called after the Session has ended.
type DisconnectFunc func(author, reason string)

// SetDisconnect sets the function that List.Disconnect calls.
func (s *Session) SetDisconnect(cut DisconnectFunc) { s.cut.Store(&cut) }

// Sent implements stream.Meter.
func (s *Session) Sent(bytes int) {
	s.sent.Add(int64(bytes))
	sentBytes.Add(float64(bytes))
}

// Received implements stream.Meter.
func (s *Session) Received(bytes int) {
	s.received.Add(int64(bytes))
	receivedBytes.Add(float64(bytes))
}

// Traffic returns what the Session has carried so far.
func (s *Session) Traffic() Traffic { return Traffic{s.sent.Load(), s.received.Load()} }

// A List holds the open Sessions. It is safe for use from any goroutine.
type List struct {
	mu         sync.Mutex
	lastID     uint64
	open       map[*Session]struct{}
	streams    int
	lastStream time.Time
	idle       chan struct{} // closed while streams is 0
}

// NewList returns an empty List.
func NewList() *List {
	l := &List{open: map[*Session]struct{}{}, idle: make(chan struct{})}
	close(l.idle)
	return l
}

// Add lists a new Session until Remove.
func (l *List) Add(kind Type, subject Subject) *Session {
	metrics.Open.WithLabelValues(string(kind)).Inc()
	metrics.Opened.WithLabelValues(string(kind)).Inc()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastID++
	s := &Session{ID: l.lastID, Type: kind, Subject: subject, Since: time.Now()}
	l.open[s] = struct{}{}
	if kind == Stream {
		if l.streams == 0 {
			l.idle = make(chan struct{})
		}
		l.streams++
		l.lastStream = s.Since
	}
	return s
}

// Remove must be called exactly once for each Session.
func (l *List) Remove(s *Session) {
	metrics.Open.WithLabelValues(string(s.Type)).Dec()
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, s)
	if s.Type == Stream {
		l.streams--
		if l.streams == 0 {
			close(l.idle)
		}
	}
}

// An Open describes a Session at one moment.
type Open struct {
	ID   uint64 `json:"id"`
	Type Type   `json:"type"`
	Subject
	Since time.Time `json:"since"`
	Traffic
}

// Open lists what is open, oldest first.
func (l *List) Open() []Open { return l.openWhere(func(*Session) bool { return true }) }

// OpenBy lists what one user has open, oldest first.
func (l *List) OpenBy(user string) []Open {
	return l.openWhere(func(s *Session) bool { return s.Subject.User == user })
}

func (l *List) openWhere(wanted func(*Session) bool) []Open {
	all := []Open{}
	l.mu.Lock()
	for s := range l.open {
		if wanted(s) {
			all = append(all, Open{s.ID, s.Type, s.Subject, s.Since, s.Traffic()})
		}
	}
	l.mu.Unlock()
	for i := range all {
		all[i].Subject = all[i].Printable()
	}
	slices.SortFunc(all, func(a, b Open) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// ErrNotOpen means that no open Session has an ID.
var ErrNotOpen = errors.New("it is not open")

// Disconnect closes one Session. The listeners and streams of a login end with it.
func (l *List) Disconnect(id uint64, author, reason string) error {
	var closeSession *DisconnectFunc
	l.mu.Lock()
	for s := range l.open {
		if s.ID == id {
			closeSession = s.cut.Load()
		}
	}
	l.mu.Unlock()
	if closeSession == nil {
		return ErrNotOpen
	}
	(*closeSession)(author, reason)
	return nil
}

// LastStream returns when the newest stream began, whether or not it is still open.
func (l *List) LastStream() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lastStream
}

// Streams counts the open streams, and returns a channel that is closed when there are none.
func (l *List) Streams() (count int, idle <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.streams, l.idle
}
