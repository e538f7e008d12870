// Package format defines the lines of the audit log, for the gateway that writes them and the command that reads them. It does no I/O, and
// must not import a Kubernetes package. Logs are kept for years, so events and fields may be added but never changed, and a reader
// ignores those that it does not know.
//
// # Processes and gaps
//
// Each process writes a log of its own, which says what that process enforced. Its lines share an Instance, and are numbered by Seq in
// the order in which they are written. Its first line is Start and, unless it is killed, its last is Stop. A missing number is a
// missing line. A process that has nothing to record writes Alive, so a log that ends without Stop says nothing of the time after its
// last line. Lines of releases before Seq existed have no Replica, Instance or Seq.
//
// # Access
//
// A process's access is a set of Items. A baseline lists all of them, and each Change adds and removes some. So the set is known from a
// complete baseline until the first missing line after it, and is then unknown until the next complete baseline. A process admits nobody
// before its first baseline's At. It writes another at 00:00 UTC, and soon after it has had to drop a line.
//
// Baselines and changes are written in the background, so their Time is later than their At, and a stream that a change admitted or cut
// may be recorded before that change. Among themselves they are in order: At never decreases, and no Change is written inside a baseline.
package format

import (
	"time"

	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/sessions"
)

// The events of sessions. ID pairs a beginning with its end or its Cut, which repeats the Subject and adds Seconds.
const (
	Login    = "login"
	Logout   = "logout"
	Listen   = "listen"
	Unlisten = "unlisten"
	Open     = "open"
	Close    = "close"
	Cut      = "cut"
	// StillOpen is part of a baseline. It has the ID, Type, Subject and Since of a session that has begun and not ended. It never
	// precedes that session's beginning, nor follows its end.
	StillOpen = "still-open"

	Denial  = "denial"
	Failure = "failure"
)

// The events of a process.
const (
	Start = "start"
	Stop  = "stop"
	// Alive is written when there has been no line for AliveInterval.
	Alive = "alive"
	// Dropped has the Count of the lines that did not fit the queue. A Denial, a Failure or a refused sign-in that is dropped takes no Seq,
	// because any client can cause that. Every other line does, and so leaves a gap.
	Dropped = "dropped"
	Flood   = "flood"
)

// AliveInterval is about the longest time between two lines of a process whose output works.
const AliveInterval = 5 * time.Minute

// The events of access.
const (
	// BaselineBegin has At and Scope. Baseline and StillOpen lines follow, mixed with the lines of sessions. A baseline is complete if no
	// Seq is missing from its BaselineBegin to its BaselineEnd. It then replaces all that was known of the process's Items, from At on.
	BaselineBegin = "baseline-begin"
	// Baseline has At and some Items, all from one ConfigMap or Record. Author and Reason are those of that object's last edit, which
	// need not be the edit that added the Items.
	Baseline = "baseline"
	// BaselineEnd has At, and the Count of the Items.
	BaselineEnd = "baseline-end"
	// Change has At, the object that changed (ConfigMap, Service or Record), its Author and Reason, and the Items that were Lost and
	// Gained. An Item that is edited is lost in its old form and gained in its new one. One change may take several lines with the same At,
	// of which all but the last have More. No Item is both lost and gained in one change.
	Change = "change"
	// Merged says that Count changes, from Since to At, came faster than they could be written. The Change lines that follow with the same
	// At give only their sum, so the Items are not known from Since until At.
	Merged = "merged"
)

// The events of a request for access. They have Approval (the request's ID), User (who asked), Target, Seconds (the span asked for),
// Reason, and Author (who acted). The access itself is an Item of the kind Approval.
const (
	Request          = "request"
	RequestApproved  = "request-approved"
	RequestRejected  = "request-rejected"
	RequestWithdrawn = "request-withdrawn"
	RequestEnded     = "request-ended"
)

// An AuthorSource says where the name in Author comes from.
type AuthorSource string

// The sources of an author. The first two are claims of whoever wrote the object.
const (
	// Caller is the name that a postern command recorded on the object.
	Caller AuthorSource = "caller"
	// FieldManager is the name of the program that last wrote the object, such as kubectl-edit.
	FieldManager AuthorSource = "field-manager"
	// Gateway is a user whom the gateway authenticated.
	Gateway AuthorSource = "gateway"
)

// A Line is one JSON object of the log. Empty fields are left out. Times are in UTC.
type Line struct {
	Time  time.Time `json:"time"` // when the line was queued for writing
	Event string    `json:"event"`
	ID    uint64    `json:"id,omitempty"` // of a session, within its Instance
	sessions.Subject
	*sessions.Traffic
	Sub     string   `json:"subject,omitempty"` // of a sign-in, at its provider
	Groups  []string `json:"groups,omitempty"`
	Seconds float64  `json:"seconds,omitempty"`
	Reason  string   `json:"reason,omitempty"`
	Change  string   `json:"change,omitempty"` // of a Cut: the objects whose edits caused it
	Count   int      `json:"count,omitempty"`

	Type  sessions.Type `json:"type,omitempty"`
	Since time.Time     `json:"since,omitzero"`
	// At is when the process put a baseline or a change in force.
	At time.Time `json:"at,omitzero"`
	// Scope says which host names are spellings of one Service. Its Own is the gateway's namespace.
	Scope *service.Scope `json:"scope,omitempty"`
	// Record names the stored sign-in or request that a line is about.
	Record string `json:"record,omitempty"`
	// Deleted says that the object of a Change is gone, or has lost its label.
	Deleted bool `json:"deleted,omitempty"`
	// Author is empty if it is not known, as for an object that was deleted with kubectl.
	Author     string       `json:"author,omitempty"`
	AuthorFrom AuthorSource `json:"authorFrom,omitempty"`
	Items      []Item       `json:"items,omitempty"`
	Lost       []Item       `json:"lost,omitempty"`
	Gained     []Item       `json:"gained,omitempty"`
	More       bool         `json:"more,omitempty"`

	// Replica is the name of the pod or the host. Instance is random, and differs for each process.
	Replica  string `json:"replica,omitempty"`
	Instance string `json:"instance,omitempty"`
	Seq      uint64 `json:"seq,omitempty"` // from 1
}
