package broker

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/broker/brokertest"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/sessions"
)

// silentDNS answers nothing.
type silentDNS struct{ running atomic.Int64 }

func (d *silentDNS) LookupNetIP(ctx context.Context, _, _ string) ([]netip.Addr, error) {
	d.running.Add(1)
	defer d.running.Add(-1)
	<-ctx.Done()
	return nil, ctx.Err()
}

type fixture struct {
	*Broker
	t     *testing.T
	table *brokertest.Table
	dns   silentDNS
}

// newFixture lets alice and bob log in.
func newFixture(t *testing.T, limits quota.Limits, allows string) *fixture {
	f := &fixture{t: t, table: brokertest.NewTable("alice", "bob")}
	f.Broker = New(Config{
		State: f.table.State, Audit: audit.New(nil, sessions.NewList()), Resolver: &f.dns, Limits: limits, StallBuffer: 1 << 20,
		Descriptors: quota.NewDescriptors(quota.ProcessDescriptorLimit), Changed: func() {},
	})
	t.Cleanup(f.Close)
	f.table.Allow(allows)
	return f
}

func (f *fixture) logIn(user string) *Login {
	f.t.Helper()
	who, _ := access.NewLogin(user, f.table.Key.PublicKey(), netip.Addr{})
	login, err := f.LogIn(f.t.Context(), Principal{Login: who})
	if err != nil {
		f.t.Fatal(err)
	}
	return login
}

func dialName(login *Login, host string) *stream.Refusal {
	return login.Dial(address.Address{Host: host, Port: 80}, host, nil)
}

const anyTestName = `{alice: {dial: ["*.test:80"]}, bob: {dial: ["*.test:80"]}}`

func TestLookupsAreSharedAndBoundedForEachUserAcrossLogins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, quota.Limits{Lookups: 4}, anyTestName)
		var dials sync.WaitGroup
		defer dials.Wait()
		dial := func(login *Login, format string, wantRunning int64) {
			t.Helper()
			for i := range 100 {
				dials.Go(func() { _ = dialName(login, strings.ReplaceAll(format, "N", fmt.Sprint(i))) })
			}
			synctest.Wait()
			if got := f.dns.running.Load(); got != wantRunning {
				t.Errorf("after %s dials %s, %d lookups run, want %d", login.User(), format, got, wantRunning)
			}
		}
		alice := f.logIn("alice")
		dial(alice, "same.test", 1)
		dial(alice, "aN.test", 4)
		alice.Close(nil)
		dial(f.logIn("alice"), "bN.test", 4)
		bob := f.logIn("bob")
		dial(bob, "same.test", 4)
		dial(bob, "cN.test", 8)
	})
}

func TestANameThatNoGrantCoversIsProhibitedAtOnce(t *testing.T) {
	f := newFixture(t, quota.Limits{}, anyTestName)
	if refusal := dialName(f.logIn("alice"), "db.example"); refusal == nil || refusal.Code != stream.Prohibited {
		t.Errorf("got %v", refusal)
	}
}

func TestAnIncomingConnectionCountsUntilTheFrontHasFreedIt(t *testing.T) {
	f := newFixture(t, quota.Limits{Streams: 1}, `alice: {listen: ["127.0.0.1:20000-29999"]}`)
	alice, answered := f.logIn("alice"), make(chan struct{})
	defer alice.Close(nil)
	defer close(answered)
	listener, err := alice.Listen(ListenRequest{
		On: address.Address{Host: "127.0.0.1"},
		Open: func(_ context.Context, incoming Incoming) (stream.Conn, error) {
			incoming.Held.Go(func() { <-answered })
			return nil, errNoAnswer
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	incoming, err := new(net.Dialer).DialContext(t.Context(), "tcp", listener.Address().String())
	if err == nil { // the reset may come first
		_, _ = incoming.Read(make([]byte, 1))
		incoming.Close()
	}
	if _, refusal := alice.ReserveStream(); refusal == nil || refusal.Code != stream.OverLimit {
		t.Errorf("a further stream got %v", refusal)
	}
}

func TestALockEndsTheLoginWithTheReason(t *testing.T) {
	f := newFixture(t, quota.Limits{}, anyTestName)
	alice, bob := f.logIn("alice"), f.logIn("bob")
	f.table.Allow("alice: {locked: true}")
	if cause := context.Cause(alice.Context()); cause == nil || !strings.Contains(cause.Error(), "locked") || bob.Context().Err() != nil {
		t.Errorf("alice's login ended with %v, and bob's with %v", cause, bob.Context().Err())
	}
}

func TestShortOfMemoryOnlyARuleWithManyStreamsIsRefused(t *testing.T) {
	f := newFixture(t, quota.Limits{Memory: 1 << 30}, anyTestName)
	before := f.CheckMemory(10_000)
	f.overMemory.Store(true)
	if few, many := f.CheckMemory(10), f.CheckMemory(10_000); before != nil || few != nil || many == nil {
		t.Errorf("got %v within the limit, and past it %v for few and %v for many", before, few, many)
	}
}
