// Package signin signs keys in with OpenID Connect. It talks to the providers, stores each sign-in as a record, and refreshes and ends
// them. Whether a sign-in admits a login is decided by the access table. It must not import the SSH server.
package signin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/internal/sessions"
)

// The defaults of Config.
const (
	DefaultRefresh    = 5 * time.Minute
	DefaultGrace      = time.Hour
	DefaultMaxPerUser = 500
)

const (
	// roundPeriod is how often providers and records are checked for work that is due.
	roundPeriod = 500 * time.Millisecond
	// remembered is how many ended sign-ins a replica can explain, and for how many sources and users it limits a rate.
	remembered = 4096
)

// Config configures a Service.
type Config struct {
	// Records says where they are kept. Its State, Log and Changed are filled in.
	Records records.Config
	State   *enforce.State
	Log     logr.Logger
	// Leads reports whether this replica refreshes and deletes records.
	Leads func() bool
	// Issuers gets the state of each valid issuer.
	Issuers *latest.Value[[]report.Issuer]
	// OwnCluster, if set, gets a path from the gateway's API server.
	OwnCluster func(ctx context.Context, path string) ([]byte, error)

	ClientSecrets  string // a folder, or ""
	Refresh, Grace time.Duration
	MaxPerUser     int
}

// A Service is safe for use from any goroutine.
type Service struct {
	conf       Config
	audit      *audit.Log
	records    *records.Store
	providers  providers
	tasks      tasks
	failureLog rate.Sometimes
	adviceLog  rate.Sometimes

	writes       *rate.Limiter // of the sign-ins that are stored
	writesByUser limiters[string]
	failures     limiters[netip.Prefix] // of the codes that a provider has refused, by source
	ending       *lru.Cache             // the reason for each record, by UID, that this replica is deleting
	ended        *lru.Cache             // an Ended for each key

	mu      sync.Mutex
	changed chan struct{} // closed and replaced when a change of a record is in force
}

// New returns a Service, and makes the State wait for its records. Call SetAudit before Run.
func New(conf Config) *Service {
	conf.Refresh, conf.Grace = cmp.Or(conf.Refresh, DefaultRefresh), cmp.Or(conf.Grace, DefaultGrace)
	conf.MaxPerUser = cmp.Or(conf.MaxPerUser, DefaultMaxPerUser)
	s := &Service{
		conf: conf, audit: audit.New(nil, sessions.NewList()), writes: rate.NewLimiter(50, 200), changed: make(chan struct{}),
		failureLog: rate.Sometimes{Interval: 10 * time.Second}, adviceLog: rate.Sometimes{Interval: time.Minute},
		ending: lru.New(remembered), ended: lru.New(remembered),
	}
	s.providers.ownCluster, s.providers.byName = conf.OwnCluster, map[string]*provider{}
	s.tasks.running = map[string]map[string]bool{}
	conf.Records.State, conf.Records.Log, conf.Records.Changed = conf.State, conf.Log, s.recordChanged
	s.records = records.New(conf.Records)
	return s
}

// SetAudit says where sign-ins are recorded.
func (s *Service) SetAudit(log *audit.Log) { s.audit = log }

// Table returns the table in force.
func (s *Service) Table() *access.Table { return s.conf.State.Table() }

// Run works until ctx ends. It then waits for the refreshes that have begun, whose new tokens would otherwise be lost.
func (s *Service) Run(ctx context.Context, key *record.Key) {
	defer s.tasks.Wait()
	s.tasks.Go(func() { s.records.Run(ctx, key) })
	for retry.Sleep(ctx, roundPeriod) {
		s.checkProviders(ctx)
		if s.conf.Leads() {
			s.maintainRecords(ctx)
		}
	}
}

// A Holder is a client that has proven a key.
type Holder struct {
	access.Login
	RemoteAddr string
}

// A proof is what a provider has said about a Holder.
type proof struct {
	issuer       *issuer.Issuer
	subject      string
	claims       json.RawMessage
	refreshToken string
	fromUserinfo []string
}

// prepare returns the sign-in that a proof amounts to, unless it would be refused.
func (s *Service) prepare(who Holder, p proof) (access.SignedIn, error) {
	now, table := time.Now().UTC(), s.Table()
	user, err := access.UserFor(p.issuer, p.claims)
	signIn := &access.SignIn{
		Issuer: p.issuer.Name, Binding: p.issuer.Binding(), Subject: p.subject, Key: who.Fingerprint, User: user, Job: p.issuer.ForJobs(),
		Claims: p.claims, Since: now, Ends: now.Add(p.issuer.Session),
	}
	if !signIn.Job {
		signIn.Lapses = now.Add(s.conf.Grace)
	}
	if p.issuer.Refresh && p.refreshToken == "" && signIn.Lapses.Before(signIn.Ends) {
		signIn.Ends = signIn.Lapses // so that the user is told when it really ends
	}
	if err != nil {
		return access.SignedIn{SignIn: signIn}, err
	}
	signedIn, err := table.Judge(signIn, now)
	if err != nil {
		return signedIn, err
	}
	return signedIn, cmp.Or(table.CheckGuest(who.Login), table.CheckLocks(signedIn, now), s.audit.Err(), s.records.Err())
}

func (s *Service) nameOf(fingerprint string) string {
	return record.SignInName(s.conf.Records.ServiceName, fingerprint)
}

// store writes a sign-in, audits it, and returns once this replica enforces it.
func (s *Service) store(ctx context.Context, who Holder, signedIn access.SignedIn, p proof) error {
	name := s.nameOf(who.Fingerprint)
	next := record.Record{Deadline: signedIn.Ends, SignIn: signedIn.SignIn, Groups: signedIn.Groups}
	if p.refreshToken != "" {
		next.Refresh = record.Refresh{Token: s.records.Key().Encrypt(name, p.refreshToken), Attempted: signedIn.Since,
			FromUserinfo: p.fromUserinfo}
	}
	if err := s.write(ctx, name, next, func(*record.Record) error { return nil }); err != nil {
		return err
	}
	s.audit.SignIn(audit.SignedIn, signInEvent(signedIn.SignIn, signedIn.Groups, who.RemoteAddr), "")
	s.waitUntil(ctx, func() bool {
		inForce, _ := s.Table().SignInOf(who.Fingerprint, time.Now())
		return inForce.SignIn != nil && !inForce.Since.Before(signedIn.Since)
	})
	return nil
}

// write stores a record on behalf of a client, within the limits. check may refuse to replace the current one.
func (s *Service) write(ctx context.Context, name string, next record.Record, check func(current *record.Record) error) error {
	_, user := next.Owner()
	if err := s.checkRoom(name, &next); err != nil {
		return err
	}
	if err := s.awaitTurn(ctx, user); err != nil {
		return err
	}
	// The end of the connection must not interrupt it, or a sign-in could be stored but audited as refused.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	err := s.records.Edit(ctx, name, func(current *record.Record) (record.Record, error) { return next, check(current) })
	if err != nil && !errors.Is(err, errOtherKey) {
		return fmt.Errorf("the gateway cannot store the sign-in: %w", err)
	}
	return err
}

// waitUntil waits for a change of the records to be in force. It gives up silently, because the change is stored by then.
func (s *Service) waitUntil(ctx context.Context, inForce func() bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	for {
		s.mu.Lock()
		changed := s.changed
		s.mu.Unlock()
		if inForce() {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// refuse audits a sign-in that has failed, and returns the error. attempt has what is known of it so far.
func (s *Service) refuse(who Holder, attempt access.SignIn, err error) error {
	attempt.Key = who.Fingerprint
	s.audit.SignIn(audit.SignInRefused, signInEvent(&attempt, nil, who.RemoteAddr), err.Error())
	return err
}

func signInEvent(s *access.SignIn, groups []string, source string) audit.SignIn {
	return audit.SignIn{User: s.User, Key: s.Key, Source: source, Issuer: s.Issuer, Subject: s.Subject, Groups: groups}
}
