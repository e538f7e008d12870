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
	"github.com/postern-dev/postern/internal/ratelimit"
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
	// remembered is how many ended sign-ins a replica can explain.
	remembered = 4096
	// failuresPerMinute is how many codes from one source a provider may refuse.
	failuresPerMinute = 10
)

// Config configures a Service.
type Config struct {
	Records *records.Store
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

	failures *ratelimit.PerKey[netip.Prefix] // of the codes that a provider has refused, by source
	ending   *lru.Cache                      // the reason for each record, by UID, that this replica is deleting
	ended    *lru.Cache                      // an Ended for each key
}

// New returns a Service. Call SetAudit before Run.
func New(conf Config) *Service {
	conf.Refresh, conf.Grace = cmp.Or(conf.Refresh, DefaultRefresh), cmp.Or(conf.Grace, DefaultGrace)
	conf.MaxPerUser = cmp.Or(conf.MaxPerUser, DefaultMaxPerUser)
	s := &Service{
		conf: conf, audit: audit.New(nil, sessions.NewList()), records: conf.Records,
		failures:   ratelimit.New[netip.Prefix](time.Minute/failuresPerMinute, failuresPerMinute),
		failureLog: rate.Sometimes{Interval: 10 * time.Second}, adviceLog: rate.Sometimes{Interval: time.Minute},
		ending: lru.New(remembered), ended: lru.New(remembered),
	}
	s.providers.ownCluster, s.providers.byName = conf.OwnCluster, map[string]*provider{}
	s.tasks.running = map[string]map[string]bool{}
	s.records.Observe(records.Observer{Changed: s.recordChanged})
	return s
}

// SetAudit says where sign-ins are recorded.
func (s *Service) SetAudit(log *audit.Log) { s.audit = log }

// Table returns the table in force.
func (s *Service) Table() *access.Table { return s.conf.State.Table() }

// Run works until ctx ends. It then waits for the refreshes that have begun, whose new tokens would otherwise be lost.
func (s *Service) Run(ctx context.Context) {
	defer s.tasks.Wait()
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
	return record.SignInName(s.records.Gateway(), fingerprint)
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
	if err := s.records.AwaitTurn(ctx, user); err != nil {
		return err
	}
	// The end of the connection must not interrupt it, or a sign-in could be stored but audited as refused.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	_, err := s.records.Edit(ctx, name, func(current *record.Record) (record.Record, error) { return next, check(current) })
	if err != nil && !errors.Is(err, errOtherKey) {
		return fmt.Errorf("the gateway cannot store the sign-in: %w", err)
	}
	return err
}

// waitUntil waits for a change of the records to be in force. It gives up silently, because the change is stored by then.
func (s *Service) waitUntil(ctx context.Context, inForce func() bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s.records.WaitUntil(ctx, inForce)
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
