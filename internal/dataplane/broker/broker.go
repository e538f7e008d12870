// Package broker serves a principal's requests, whatever transport they came over. It resolves the
// target, asks for a decision, dials or listens, registers the admission and writes the audit record.
// It keeps each user within their limits. It imports no transport and nothing of Kubernetes.
package broker

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
)

// ErrShuttingDown is the reason given for everything that a shutdown refuses or ends.
var ErrShuttingDown = errors.New("the gateway is shutting down")

// A Resolver looks up host names. *net.Resolver is one.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

// Config configures a Broker.
type Config struct {
	State       *enforce.State
	Audit       *audit.Log
	Resolver    Resolver
	Log         logr.Logger
	Limits      quota.Limits
	Descriptors *quota.Descriptors
	// StallBuffer is how many bytes a user's streams may hold for readers that have stalled.
	StallBuffer int64
	// Changed is called when Ports may have changed. It must not block.
	Changed func()
}

// A Principal is someone whose identity a front has verified.
type Principal struct {
	access.Login
	// RemoteAddr is the source in the audit log.
	RemoteAddr string
	// Issuer is the one that the key was signed in with when it logged in, or "".
	Issuer string
}

// Subject returns the principal's part of an audit record.
func (p Principal) Subject(action access.Action, target, configMap string) audit.Subject {
	subject := audit.Subject{
		User: p.User, Key: p.Fingerprint, Source: p.RemoteAddr, Issuer: p.Issuer,
		Action: string(action), Target: target, ConfigMap: configMap,
	}
	if authority, id, serial := p.Certificate(); authority != "" {
		subject.CA, subject.CertID, subject.CertSerial = authority, id, strconv.FormatUint(serial, 10)
	}
	return subject
}

// decided is Subject for a request that has a verdict.
func (p Principal) decided(action access.Action, target string, verdict *access.Verdict) audit.Subject {
	subject := p.Subject(action, target, verdict.ConfigMap)
	subject.Service, subject.Approval = verdict.Service.String(), verdict.Approval
	if verdict.Allowed() && verdict.Pattern != "" {
		subject.Grant, subject.Grantee = verdict.Pattern, verdict.Subject.String()
	}
	return subject
}

// A Broker serves the logins of all fronts.
type Broker struct {
	conf       Config
	accounts   accounts
	lookups    lookups
	ports      ports
	stacks     deepStacks
	overMemory atomic.Bool // the process is past Limits.Memory
	stopped    chan struct{}
	wg         sync.WaitGroup // listeners, their streams, and lookups
}

// New returns a Broker.
func New(conf Config) *Broker {
	conf.Limits = conf.Limits.OrDefaults()
	b := &Broker{conf: conf, stacks: newDeepStacks(), stopped: make(chan struct{})}
	b.accounts = accounts{conf: &b.conf, byUser: map[string]*account{}}
	b.lookups = lookups{broker: b, running: map[string]*lookup{}}
	b.lookups.ctx, b.lookups.cancel = context.WithCancel(context.Background())
	b.ports = ports{broker: b, byAddress: map[address.Address]*port{}}
	return b
}

// DecideLogin returns the verdict that LogIn would get. It records and admits nothing.
func (b *Broker) DecideLogin(who Principal) access.Verdict {
	return b.conf.State.Decide(access.Request{Login: who.Login, Action: access.LogIn})
}

// decide is State.Decide for the goroutine of a stream. It returns a pointer, because copies of a Verdict make its callers' frames large.
func (b *Broker) decide(request *access.Request) (verdict *access.Verdict) {
	b.stacks.run(func() { verdict = new(b.conf.State.Decide(*request)) })
	return verdict
}

// admit is like decide, for State.Admit.
func (b *Broker) admit(request *access.Request, cut func(enforce.Cut)) (admission *enforce.Admission, verdict *access.Verdict) {
	verdict = new(access.Verdict)
	b.stacks.run(func() { admission, *verdict = b.conf.State.Admit(*request, cut) })
	return admission, verdict
}

// Ports returns the ports of the reverse listeners that other machines can reach.
// A port is leaving if all the clients that hold it are draining.
func (b *Broker) Ports() (staying, leaving []uint16) { return b.ports.list() }

// PortLinks returns the links that reverse listeners serve, by port.
func (b *Broker) PortLinks() map[uint16][]string {
	return b.ports.links(b.conf.State.GatewayAddrs().ImportPorts)
}

// StopAccepting refuses new streams and closes reverse listeners. Open streams continue,
// and can still be cut. Call it once.
func (b *Broker) StopAccepting() {
	close(b.stopped)
	b.ports.closeAll()
}

// Stopped is closed by StopAccepting.
func (b *Broker) Stopped() <-chan struct{} { return b.stopped }

// acceptErr returns an error while no new stream or listener may start.
func (b *Broker) acceptErr() error {
	select {
	case <-b.stopped:
		return ErrShuttingDown
	default:
		return b.conf.Audit.Err()
	}
}

// Close waits for the broker's goroutines to end. Call it after every Login is closed.
func (b *Broker) Close() {
	b.lookups.cancel()
	b.wg.Wait()
	b.stacks.close()
}
