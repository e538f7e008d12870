package format

import (
	"encoding/json"
	"time"
)

// A Kind says what an Item is, and which of its fields are set. Each has the ConfigMap that states it, unless it has a Record.
type Kind string

// The kinds that give access.
const (
	// Grant lets a User or a Group do an Action. It has either a Target, which is a pattern as its author wrote it, or a Selector. It may
	// have NotBefore, Expires, When and Needs. A Group's grants hold for the logins whose Key or SignIn has that group.
	Grant Kind = "grant"
	// Selected is a Service that the Selector of a Grant picks. It has all the fields of that Grant, the Service, and the Ports of it that
	// the Grant covers.
	Selected Kind = "selected"
	// Key lets a User log in with a Key. It may have Groups, Options and Expires.
	Key Kind = "key"
	// CA is like Key, for the certificates that the Key has signed. The User "*" stands for any principal.
	CA Kind = "ca"
	// Issuer lets those sign in whom the provider at URL vouches for, and who meet When.
	Issuer Kind = "issuer"
	// SignIn lets a User log in with a Key, from NotBefore until Expires. It has Record, Issuer and Groups. A refresh that changes none of
	// these is no change. A sign-in is lost when it lapses, and while its issuer is invalid.
	SignIn Kind = "sign-in"
	// Approval lets a User dial one Target, from NotBefore until Expires. It has Record, Approval, Approvers and Reason. It holds only
	// while a Grant with Needs covers that User and Target, and while none of the Approvers is locked.
	Approval Kind = "approval"
)

// The kinds that restrict access. They override those that give it.
const (
	// Deny refuses a Target, which is a pattern, to a User or a Group. It holds for both actions.
	Deny Kind = "deny"
	// Lock refuses every login of a User, of a Group, or through a Key. It may be Unreadable.
	Lock Kind = "lock"
	// Revoked refuses a Key, also as a CA and inside a certificate.
	Revoked Kind = "revoked"
	// Member puts a User, or the logins through a Key, under the denials and locks of a Group, whichever key they log in with. It gives
	// none of the Group's grants. The groups of a SignIn restrict it without a Member, and in any letter case.
	Member Kind = "member"
)

// An Item is one statement about access. It is a value: a line that loses it repeats every field with which it was gained.
// An Item whose Expires passes is not lost by that, so a reader compares the times itself.
type Item struct {
	Kind      Kind   `json:"kind"`
	ConfigMap string `json:"configMap,omitempty"`
	Record    string `json:"record,omitempty"`

	User   string   `json:"user,omitempty"`
	Group  string   `json:"group,omitempty"` // without "group:"
	Key    string   `json:"key,omitempty"`   // a fingerprint
	Groups []string `json:"groups,omitempty"`
	// Options are those of the line in authorized_keys, such as permitopen, as they were written.
	Options string `json:"options,omitempty"`
	Issuer  string `json:"issuer,omitempty"` // the name of its ConfigMap
	URL     string `json:"url,omitempty"`

	Action string `json:"action,omitempty"` // dial or listen
	Target string `json:"target,omitempty"`
	// Selector is an item of services, such as {namespace: db, selector: "access=dev"}.
	Selector string   `json:"selector,omitempty"`
	Service  string   `json:"service,omitempty"` // NAMESPACE/NAME
	Ports    []uint16 `json:"ports,omitempty"`

	NotBefore time.Time `json:"notBefore,omitzero"`
	Expires   time.Time `json:"expires,omitzero"`
	When      string    `json:"when,omitempty"` // the text of a condition
	// Needs is set if the subject may only ask for the Grant.
	Needs *Needs `json:"needsApproval,omitempty"`
	// Unreadable marks a Lock that replaces a restriction which could not be read.
	Unreadable bool `json:"unreadable,omitempty"`

	Approval  string   `json:"approval,omitempty"` // the request's ID
	Approvers []string `json:"approvers,omitempty"`
	Reason    string   `json:"reason,omitempty"` // of the request
}

// Needs is the approval that a Grant requires.
type Needs struct {
	By         []string `json:"by"` // users, group:NAME, or self
	Count      int      `json:"count"`
	MaxSeconds float64  `json:"maxSeconds"`
}

// Identity returns a text that is the same for two Items exactly if they are equal.
func (i Item) Identity() string {
	encoded, _ := json.Marshal(i) // an Item holds nothing that can fail
	return string(encoded)
}
