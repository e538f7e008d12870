// Package records stores the gateway's sealed records, in Leases or in a folder, and keeps their sign-ins and requests in the access
// table. It must not import the controllers or the data plane.
package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	typedcoordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/ratelimit"
)

// A stored is a record's object in a backend.
type stored struct {
	record.Sealed
	Created  time.Time `json:"created"`
	version  string    // changes with each write
	deleting bool
}

// The errors of a backend.
var (
	errMissing  = errors.New("the record does not exist")
	errConflict = errors.New("the record was changed meanwhile")
)

// A backend keeps objects. A write fails with errConflict if the object is not in the state that the caller saw.
type backend interface {
	get(ctx context.Context, name string) (stored, error)
	// create makes an empty object, because a seal covers the UID, which does not exist before.
	create(ctx context.Context, name string) (stored, error)
	update(ctx context.Context, s stored) (stored, error)
	// remove ignores the version if it is empty.
	remove(ctx context.Context, name, uid, version string) error
	follow(ctx context.Context, convert func(stored) object, into *input)
}

type (
	object = feed.Object[string, Held]
	input  = feed.Input[string, Held]
)

// A Held is what a replica keeps of a record. Either Record or Err is set.
type Held struct {
	Name, UID, Version string
	Created            time.Time
	// Record lacks its refresh token, which would be most of its size.
	Record *record.Record
	Err    error
}

// SignIn returns nil unless the record is a valid sign-in. h may be nil.
func (h *Held) SignIn() *access.SignIn {
	if h == nil || h.Record == nil {
		return nil
	}
	return h.Record.SignIn
}

// Request returns nil unless the record is a valid request for approval. h may be nil.
func (h *Held) Request() *access.ApprovalRequest {
	if h == nil || h.Record == nil {
		return nil
	}
	return h.Record.Request
}

// An Observer is told of the records. Either field may be nil.
type Observer struct {
	// Changed is called after a change is in force. was or now may be nil. Changes that follow each other quickly are reported as one.
	Changed func(was, now *Held)
	// Seen is called with every state that this replica reads or writes, even one that is never in force. It must be quick.
	Seen func(*Held)
}

// Config configures a Store.
type Config struct {
	// Records are Leases if that is set, and otherwise files in Folder.
	Leases      typedcoordinationv1.LeaseInterface
	Folder      string
	ServiceName string
	State       *enforce.State
	Log         logr.Logger
	// Enforced, if set, has the version of the records that each replica enforces.
	Enforced *latest.Value[map[string]string]
}

// A Store is safe for use from any goroutine.
type Store struct {
	conf      Config
	backend   backend
	input     *input
	observers []Observer
	key       atomic.Pointer[record.Key]
	forbidden latest.Value[string] // why the records may not be read, or ""

	changes      latest.Signal
	writes       *rate.Limiter // of those that clients cause
	writesByUser *ratelimit.PerKey[string]
}

// New returns a Store, and makes the State wait for it.
func New(conf Config) *Store {
	conf.Log = conf.Log.WithValues("kind", record.FeedName)
	conf.Enforced = cmp.Or(conf.Enforced, new(latest.Value[map[string]string]))
	s := &Store{
		conf: conf, backend: newFolder(conf.Folder),
		writes: rate.NewLimiter(50, 200), writesByUser: ratelimit.New[string](time.Second/20, 100),
	}
	conf.Enforced.Wake(&s.changes)
	if conf.Leases != nil {
		s.backend = leases{client: conf.Leases, serviceName: conf.ServiceName, log: conf.Log}
	}
	s.input = feed.NewInput(feed.InputConfig[string, Held]{
		Name: record.FeedName, State: conf.State, Log: conf.Log,
		Set: func(table *access.Table, name string, now *Held, affected access.Affected) {
			table.SetSignIn(name, now.SignIn(), affected.User)
			table.SetApprovalRequest(name, now.Request(), affected.User)
		},
		SetForbidden: func(_ *access.Table, cause string, _ access.Affected) { s.forbidden.Set(cause) },
		Forbidden: func(err error) {
			if len(conf.State.Table().Issuers()) > 0 { // without an issuer, a gateway may well have no records
				conf.Log.Error(err, "every sign-in has ended, and nobody can sign in or ask for approval")
			}
		},
		Cause: func(name string) string { return name },
		Awaited: func(now *Held) bool {
			return now == nil || now.Err != nil || now.Request() != nil && now.Request().State != access.Pending
		},
		Changed: func(_ string, was, now *Held) { s.changed(was, now) },
	})
	return s
}

// Observe adds an observer. Call it before Run.
func (s *Store) Observe(o Observer) { s.observers = append(s.observers, o) }

func (s *Store) changed(was, now *Held) {
	for _, o := range s.observers {
		if o.Changed != nil {
			o.Changed(was, now)
		}
	}
	s.changes.Kick()
}

// Gateway returns the name that the names of the records start with.
func (s *Store) Gateway() string { return s.conf.ServiceName }

// Run follows the records until ctx ends.
func (s *Store) Run(ctx context.Context, key *record.Key) {
	s.key.Store(key)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.input.Run(ctx) })
	s.backend.follow(ctx, s.hold, s.input)
}

// Err returns an error while the gateway may not read its records.
func (s *Store) Err() error {
	if cause := s.forbidden.Get(); cause != "" {
		return errors.New("the gateway cannot read its sign-ins and requests: " + cause)
	}
	return nil
}

// Key returns the key that Run was given. It is set once the State has synced.
func (s *Store) Key() *record.Key { return s.key.Load() }

func (s *Store) hold(from stored) object {
	if from.deleting {
		return object{Name: from.Name}
	}
	held := &Held{Name: from.Name, UID: from.UID, Version: from.version, Created: from.Created}
	if held.Record, held.Err = s.Key().Open(from.Sealed); held.Err == nil {
		held.Record.Refresh.Token = nil
	}
	for _, o := range s.observers {
		if o.Seen != nil {
			o.Seen(held)
		}
	}
	return object{Name: from.Name, Value: held}
}

// Get returns what the watch last delivered of a record, or nil.
func (s *Store) Get(name string) *Held { return s.input.Get(name) }

// All returns what the watch last delivered of every record.
func (s *Store) All() []*Held { return s.input.All() }

// Read returns a record as it is stored now, or nil.
func (s *Store) Read(ctx context.Context, name string) (*Held, error) {
	object, err := s.backend.get(ctx, name)
	if err != nil {
		return nil, ignoreGone(err)
	}
	return s.hold(object).Value, nil
}

// ErrBusy is the error of AwaitTurn.
var ErrBusy = errors.New("too many sign-ins and requests are in progress (try again in a minute)")

// AwaitTurn keeps the writes that clients cause within a rate. One user gets only a part of it.
func (s *Store) AwaitTurn(ctx context.Context, user string) error {
	const longestWait = 10 * time.Second
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	if s.writesByUser.Of(strings.ToLower(user)).Wait(ctx) != nil || s.writes.Wait(ctx) != nil {
		return ErrBusy
	}
	return nil
}

// Edit stores what change makes of a record's current state, which is nil if the record is missing or invalid. It calls change again if
// somebody else wrote first, and stores nothing if change fails.
func (s *Store) Edit(ctx context.Context, name string, change func(current *record.Record) (record.Record, error)) (*Held, error) {
	const attempts = 5 + access.MostApprovers
	for range attempts {
		if held, err := s.editOnce(ctx, name, change); !errors.Is(err, errConflict) {
			return held, err
		}
	}
	return nil, errConflict
}

func (s *Store) editOnce(ctx context.Context, name string, change func(*record.Record) (record.Record, error)) (*Held, error) {
	object, err := s.backend.get(ctx, name)
	missing := errors.Is(err, errMissing)
	if err != nil && !missing {
		return nil, err
	}
	if object.deleting {
		return nil, fmt.Errorf("the record %s is being deleted, and waits for a finalizer", name)
	}
	current, _ := s.Key().Open(object.Sealed) // an invalid record is replaced
	next, err := change(current)
	if err == nil && missing {
		object, err = s.backend.create(ctx, name)
	}
	if err != nil {
		return nil, err
	}
	object.Sealed = s.Key().Seal(name, object.UID, next)
	if object, err = s.backend.update(ctx, object); err != nil {
		return nil, err
	}
	return s.hold(object).Value, nil
}

// Delete ends a record, whatever has been written to it since it was held. It is not an error if it is gone.
func (s *Store) Delete(ctx context.Context, held *Held) error {
	return ignoreGone(s.backend.remove(ctx, held.Name, held.UID, ""))
}

// DeleteUnchanged is Delete, except that it leaves a record that has been written to.
func (s *Store) DeleteUnchanged(ctx context.Context, held *Held) error {
	return ignoreGone(s.backend.remove(ctx, held.Name, held.UID, held.Version))
}

func ignoreGone(err error) error {
	if errors.Is(err, errMissing) || errors.Is(err, errConflict) {
		return nil
	}
	return err
}
