// Package approval keeps the requests for access that entries with approval call for. It stores each as a record, tells the approvers,
// takes their answers, and ends what no longer stands. Whether an approval admits a stream is decided by the access table. It must not
// import the SSH server.
package approval

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/utils/keymutex"
	"k8s.io/utils/lru"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/ratelimit"
	"github.com/postern-dev/postern/internal/sessions"
	"github.com/postern-dev/postern/reload"
)

const (
	// storeTimeout bounds a write of a record. enforceTimeout bounds the wait for the replicas after it.
	storeTimeout, enforceTimeout = 10 * time.Second, 5 * time.Second
	// remembered is how many closed requests a replica can explain.
	remembered = 4096
)

// Config configures a Service.
type Config struct {
	Records *records.Store
	State   *enforce.State
	Log     logr.Logger
	// Leads reports whether this replica announces and ends requests.
	Leads func() bool
	// WebhookFile, if set, names a file with the URL that requests are posted to.
	WebhookFile string
	// RecordEvent, if set, records a Kubernetes Event about a ConfigMap.
	RecordEvent func(ctx context.Context, configMap, message string) error
}

// A Service is safe for use from any goroutine.
type Service struct {
	conf        Config
	records     *records.Store
	audit       *audit.Log
	destination func(user string) string

	newRequests *ratelimit.PerKey[string] // by user
	requesting  keymutex.KeyMutex         // by user, so that a user's concurrent requests see each other
	outcomes    outcomes
	ending      *lru.Cache // the Closed of each record, by UID, that this replica is deleting

	endLoop, eventLoop, webhookLoop *reload.Loop
}

// New returns a Service. Call Connect before Run.
func New(conf Config) *Service {
	s := &Service{
		conf: conf, records: conf.Records, audit: audit.New(nil, sessions.NewList()),
		newRequests: ratelimit.New[string](time.Minute/requestsPerMinute, requestBurst), requesting: keymutex.NewHashed(64),
		outcomes: outcomes{byID: map[string]outcome{}}, ending: lru.New(remembered),
		endLoop: reload.NewLoop(), eventLoop: reload.NewLoop(), webhookLoop: reload.NewLoop(),
	}
	s.records.Observe(records.Observer{Changed: s.recordChanged, Seen: s.recordSeen})
	conf.State.Wake(s.endLoop)
	return s
}

// Connect says where requests are recorded, and how to get the arguments with which ssh reaches the gateway as a user.
func (s *Service) Connect(log *audit.Log, destination func(user string) string) {
	s.audit, s.destination = log, destination
}

// Run does the leader's work until ctx ends. Each kind has a loop of its own, so that a dead webhook delays nothing else.
func (s *Service) Run(ctx context.Context) {
	if s.conf.State.WaitSynced(ctx) != nil {
		return
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	if s.conf.RecordEvent != nil {
		wg.Go(func() { s.keepRecordingEvents(ctx) })
	}
	if s.conf.WebhookFile != "" {
		wg.Go(func() { s.keepPosting(ctx) })
	}
	s.keepEnding(ctx)
}

// A Caller is an admitted login.
type Caller struct {
	access.Login
	RemoteAddr string
}

func (s *Service) table() *access.Table { return s.conf.State.Table() }

func (s *Service) nameOf(id string) string { return record.RequestName(s.records.Gateway(), id) }

// checkReady returns an error while this replica must not widen anybody's access.
func (s *Service) checkReady() error {
	if !s.conf.State.Current() {
		return errors.New("the gateway is catching up with its API server, and takes no request or approval meanwhile (try again soon)")
	}
	return errors.Join(s.audit.Err(), s.records.Err())
}

// A refusal is an error of the caller's, as opposed to one of the storage.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// edit stores what change makes of a request, which is nil if there is none. Concurrent edits at any replicas happen one after the other.
func (s *Service) edit(ctx context.Context, who Caller, id string, change func(*access.ApprovalRequest) (access.ApprovalRequest, error),
) (*records.Held, error) {
	if err := s.records.AwaitTurn(ctx, who.User); err != nil {
		return nil, err
	}
	// The end of the connection must not interrupt it, or a change could be stored but not audited.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	held, err := s.records.Edit(ctx, s.nameOf(id), func(current *record.Record) (record.Record, error) {
		var stored record.Record
		if current != nil {
			stored = *current
		}
		next, err := change(stored.Request)
		if err != nil {
			return stored, refusal{err}
		}
		stored.Request, stored.Deadline = &next, next.Deadline()
		return stored, nil
	})
	if err != nil && !errors.As(err, new(refusal)) {
		return nil, fmt.Errorf("the gateway cannot store the request: %w", err)
	}
	return held, err
}

// awaitEnforced waits until this replica has a request as inForce wants it. An answered one must be in force at every replica too. It
// returns the replicas that have not confirmed that in time.
func (s *Service) awaitEnforced(ctx context.Context, held *records.Held, inForce func(*access.ApprovalRequest) bool) (behind []string) {
	ctx, cancel := context.WithTimeout(ctx, enforceTimeout)
	defer cancel()
	id := held.Request().ID
	here := s.records.WaitUntil(ctx, func() bool {
		r := s.table().ApprovalRequest(held.Name)
		_, closed := s.outcomes.of(id)
		return r == nil && closed || r != nil && inForce(r)
	})
	if held.Request().State != access.Pending {
		behind = s.records.WaitForReplicas(ctx, held)
	}
	if !here && behind == nil {
		return []string{"this replica"}
	}
	return behind
}

func (s *Service) record(event string, r *access.ApprovalRequest, who Caller, reason string) {
	s.audit.Request(event, audit.Request{
		ID: r.ID, User: r.Requester.User, Target: r.Target, Period: r.Period(), Author: who.User, Key: who.Fingerprint, Source: who.RemoteAddr,
	}, reason)
}
