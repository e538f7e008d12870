package access

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/service"
)

// An Action is what a request is for.
type Action string

// The actions.
const (
	LogIn  Action = "login"
	Dial   Action = "dial"
	Listen Action = "listen"

	anyAction Action = "" // a deny applies to both Dial and Listen
)

// A Request is a question for the table.
type Request struct {
	Login
	Action Action
	Target address.Address // for Listen, in the form of Address.ForListening

	// Resolved holds the addresses of the target's name. Leave it empty at first: the
	// verdict says whether it is needed.
	Resolved []netip.Addr
	// LookedUp is the Verdict.Lookup, or the one of its Fallbacks, that Resolved came from, if it came from one.
	LookedUp string
	// Dialled is the one of them that a stream is connected to, once it is.
	Dialled netip.Addr
}

// An Outcome is what a Verdict says of a request.
type Outcome uint8

// The outcomes. The last two depend on what the target's name resolves to: look Verdict.Lookup up, and ask again.
const (
	Refused Outcome = iota
	// UnknownKey refuses a key that is not listed for the user. The reason is for the log, not for the client.
	UnknownKey
	Allowed
	// AllowedByName holds unless an address of the name is denied or guarded.
	AllowedByName
	// RefusedByName holds unless an address of the name is granted.
	RefusedByName
)

// A Verdict is the answer to a Request. The zero Verdict refuses.
type Verdict struct {
	Outcome Outcome
	Reason  string // for a refusal
	// redactedReason, if set, replaces a Reason that would tell the client about a Service that it has no grant for.
	redactedReason string

	ConfigMap string  // that decided, if one did
	Subject   Subject // of the entry in it that granted
	Pattern   string  // in that ConfigMap

	// Approval is the ID of the approval that allows the request.
	Approval string
	// Offer is set if the request is not allowed, and the user may ask for its target under this entry.
	Offer *Entry

	// Until is when the key or the grant that allows it expires. Recheck is when the
	// facts of its condition go stale, or its sign-in lapses. Zero means never.
	Until, Recheck time.Time
	// ReadsClock means that the condition may stop holding at any second.
	ReadsClock bool
	// Condition is that of the entry which granted, or would have. ConditionErr says
	// why it does not hold.
	Condition    string
	ConditionErr error

	// Addresses are those of the target's that may be dialled.
	Addresses []netip.Addr
	// Lookup is the name to resolve, if the verdict is Unresolved. With a trailing dot it is absolute.
	Lookup string
	// Fallbacks are the names to resolve in turn if Lookup does not exist.
	Fallbacks []string

	// Service is the one that the target is known to lead to.
	Service service.Name
	// IfService is set if an Unresolved verdict would be the opposite for the Service that the target's name may lead to.
	IfService *Verdict
}

// ClientReason returns the reason for a refusal, as the client may see it.
func (v Verdict) ClientReason() string { return cmp.Or(v.redactedReason, v.Reason) }

// ShownAs returns a refusal that looks to the client like another one.
func (v Verdict) ShownAs(other Verdict) Verdict {
	v.redactedReason = other.ClientReason()
	return v
}

// Allowed reports whether the request may go ahead.
func (v Verdict) Allowed() bool { return v.Outcome == Allowed }

// Refused reports whether the request is refused, whatever its target resolves to.
func (v Verdict) Refused() bool { return v.Outcome == Refused || v.Outcome == UnknownKey }

// Unresolved reports whether the answer depends on Request.Resolved.
func (v Verdict) Unresolved() bool { return v.Outcome == AllowedByName || v.Outcome == RefusedByName }

// Again returns when an allowed request must be decided again at the latest, or zero.
func (v Verdict) Again() time.Time { return earlier(v.Until, v.Recheck) }

// An urgency ranks refusals, so that the most useful reason is given.
type urgency int

const (
	nothingMatched urgency = iota
	grantUnusable
	conditionFalse
	conditionBroken // its author must fix it
	sourceUnknown   // the caller of a command can supply it
)

func (v Verdict) urgency() urgency {
	switch {
	case errors.Is(v.ConditionErr, condition.ErrNoSource):
		return sourceUnknown
	case errors.Is(v.ConditionErr, condition.ErrFalse):
		return conditionFalse
	case v.ConditionErr != nil:
		return conditionBroken
	case v.Pattern != "":
		return grantUnusable
	}
	return nothingMatched
}

func refuse(configMap, pattern, format string, args ...any) Verdict {
	return Verdict{Reason: fmt.Sprintf(format, args...), ConfigMap: configMap, Pattern: pattern}
}
