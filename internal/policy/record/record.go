// Package record defines what the gateway stores by itself, and seals it so that whoever can write the storage cannot forge it. The format
// is stored, so fields may be added but never changed. It does no I/O, and must not import a Kubernetes client.
package record

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// Version is the version of the format.
const Version = 1

// Where a record is kept in a Lease.
const (
	// Label marks the Lease. Its value is the gateway's Service name.
	Label             = "postern.dev/record-of"
	PayloadAnnotation = "postern.dev/record"
	SealAnnotation    = "postern.dev/seal"
)

// FeedName is the key of records among the versions that a replica reports as enforced.
const FeedName = "records"

// A Record is a sign-in, the mark of a job's token, or a request for approval. Exactly one of SignIn, Mark and Request is set.
type Record struct {
	Version int `json:"version"`
	// Deadline is when the record ends at the latest.
	Deadline time.Time               `json:"deadline"`
	SignIn   *access.SignIn          `json:"signIn,omitempty"`
	Mark     *Mark                   `json:"mark,omitempty"`
	Request  *access.ApprovalRequest `json:"request,omitempty"`

	// Announced means that the approvers were told of the Request.
	Announced bool `json:"announced,omitempty"`
	// Groups are those of the SignIn that the audit log recorded last. Decisions do not read them.
	Groups  []string `json:"groups,omitempty"`
	Refresh Refresh  `json:"refresh,omitzero"`
}

// A Mark says which key presented a job's token first.
type Mark struct {
	Key    string `json:"key"`
	User   string `json:"user"`
	Issuer string `json:"issuer"`
}

// Refresh is the state of a sign-in's refreshes. It is zero if the provider gave no refresh token.
type Refresh struct {
	Token []byte `json:"token,omitempty"` // encrypted
	// Attempted is when the last refresh began, or the sign-in. Running means that its result has not been stored.
	Attempted time.Time `json:"attempted,omitzero"`
	Running   bool      `json:"running,omitempty"`
	// FromUserinfo names the claims that userinfo supplied. The others came only with an ID token.
	FromUserinfo []string `json:"fromUserinfo,omitempty"`
}

// Owner returns the issuer and the user that the record counts against.
func (r *Record) Owner() (issuer, user string) {
	switch {
	case r.SignIn != nil:
		return r.SignIn.Issuer, r.SignIn.User
	case r.Request != nil:
		return "", r.Request.Requester.User
	}
	return r.Mark.Issuer, r.Mark.User
}

// SignInName returns the name of the record of a key's sign-in, given the name of the gateway's Service.
func SignInName(gateway, fingerprint string) string {
	return hashedName(gateway, "sign-in", []byte(fingerprint))
}

// MarkName returns the name of the mark of a token. It takes the token's claims, because one token can have several valid signatures.
func MarkName(gateway string, claims []byte) string { return hashedName(gateway, "token", claims) }

// RequestName returns the name of the record of a request for approval.
func RequestName(gateway, id string) string { return gateway + "-request-" + id }

// NewRequestID returns a random ID that is short enough to type. It is no secret.
func NewRequestID() string { return strings.ToLower(rand.Text()[:requestIDLength]) }

const requestIDLength = 8

var (
	namePattern      = regexp.MustCompile(`-((sign-in|token)-[0-9a-f]{32}|request-[a-z2-7]{8})$`)
	requestIDPattern = regexp.MustCompile(`^[a-z2-7]{8}$`)
)

// IsRequestID reports whether text has the form of NewRequestID's results.
func IsRequestID(text string) bool { return requestIDPattern.MatchString(text) }

// IsName reports whether a name has the form of a record's.
func IsName(name string) bool { return namePattern.MatchString(name) }

func hashedName(gateway, role string, content []byte) string {
	return fmt.Sprintf("%s-%s-%.16x", gateway, role, sha256.Sum256(content))
}

// ErrLaterVersion is the error of a record that a later release wrote.
var ErrLaterVersion = errors.New("the record has a later version")

// Decode reads a payload without checking its seal, which only the gateway can do.
func Decode(payload string) (*Record, error) {
	var r Record
	switch err := json.Unmarshal([]byte(payload), &r); {
	case r.Version > Version:
		return nil, ErrLaterVersion
	case err != nil:
		return nil, fmt.Errorf("the record cannot be read: %w", err)
	case r.Version != Version || !exactlyOne(r.SignIn != nil, r.Mark != nil, r.Request != nil):
		return nil, errors.New("the record is of no known type")
	}
	return &r, nil
}

func exactlyOne(a, b, c bool) bool { return a && !b && !c || !a && b != c }
