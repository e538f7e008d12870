// Package reload has what the controllers share: the Store that they update and the gateway queries, the merge of rule fragments,
// and the loop that applies changes. It must not import a Kubernetes client.
package reload

import (
	"cmp"
	"context"
	"net/netip"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Store holds the access that is in force. Give the same Store to one controller of each kind, and create all of them before
// running any. It admits nobody until each has synced. It is safe for use from any goroutine.
type Store enforce.Handle

// StoreConfig configures a Store. The zero value is valid.
type StoreConfig struct {
	// SocketDir is the folder that unix sockets in grants and rules must lie
	// under. The default is /run/postern/sockets.
	SocketDir string
	// MaxStaleness, if set, refuses new connections once the API server has been unreachable for this long. Open connections
	// continue.
	MaxStaleness time.Duration
	Limits       Limits
}

// Limits bound one ConfigMap. A zero field has its default.
type Limits struct {
	// Values and Depth limit one YAML text, with its aliases expanded.
	Values, Depth int
	// Hops limits the hops at one end of a rule.
	Hops int
}

// NewStore returns an empty Store.
func NewStore(conf StoreConfig) *Store {
	state := enforce.New(cmp.Or(conf.SocketDir, configmap.DefaultSocketDir))
	state.MaxStaleness, state.Limits = conf.MaxStaleness, configmap.Limits(conf.Limits)
	return (*Store)(state.Handle())
}

// A Request asks whether the holder of a key may do something. With neither
// Dial nor Listen, it asks whether they may log in.
type Request struct {
	User   string
	Key    ssh.PublicKey // or certificate
	Source netip.Addr

	Dial   string // host:port or unix:///path
	Listen string // likewise; not together with Dial

	// Resolved is what the host in Dial resolves to, if it is a name.
	Resolved []netip.Addr
}

// A Decision is the answer to a Request.
type Decision struct {
	Allowed bool
	Reason  string // why the request is refused

	ConfigMap string // that decided, if one did
	Pattern   string // in that ConfigMap

	// Addresses are those that may be dialled. Dial one of them, not the name.
	Addresses []netip.Addr
	// Unresolved means: look the name up, and ask again with Resolved set.
	Unresolved bool
}

// Decide returns the decision that the gateway would make. It waits for the first sync, and fails only if ctx ends before that.
func (s *Store) Decide(ctx context.Context, req Request) (Decision, error) {
	state := (*enforce.Handle)(s).State()
	if err := state.WaitSynced(ctx); err != nil {
		return Decision{}, err
	}
	question, refusal := req.parse()
	if refusal != "" {
		return Decision{Reason: refusal}, nil
	}
	v := state.Decide(question)
	if v.Unresolved() {
		return Decision{Reason: "the answer depends on what " + question.Target.Host + " resolves to", Unresolved: true}, nil
	}
	return Decision{Allowed: v.Allowed(), Reason: v.Reason, ConfigMap: v.ConfigMap, Pattern: v.Pattern, Addresses: v.Addresses}, nil
}

func (r Request) parse() (question access.Request, refusal string) {
	if r.Key == nil || r.Dial != "" && r.Listen != "" {
		return question, "a request needs a key, and at most one of Dial and Listen"
	}
	login, err := access.NewLogin(r.User, r.Key, r.Source)
	question = access.Request{Login: login, Action: access.LogIn, Resolved: r.Resolved}
	switch {
	case err != nil:
	case r.Dial != "":
		question.Action = access.Dial
		question.Target, err = address.Parse(r.Dial)
	case r.Listen != "":
		question.Action = access.Listen
		question.Target, err = address.ParseListen(r.Listen)
	}
	if err != nil {
		return question, err.Error()
	}
	return question, ""
}
