package tunnel

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/audit"
	"github.com/postern-dev/postern/internal/dataplane/quota"
	"github.com/postern-dev/postern/internal/dataplane/stream"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/internal/sessions"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture runs rules between unix sockets in a folder of its own.
type fixture struct {
	*Runner
	t       *testing.T
	dir     string
	changed chan struct{}
}

func newFixture(t *testing.T, limits quota.Limits) *fixture {
	dir, err := os.MkdirTemp("", "tunnel") // the path of t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	f := &fixture{t: t, dir: dir, changed: make(chan struct{}, 1)}
	f.Runner = New(Config{
		Audit: audit.New(nil, sessions.NewList()), Limits: limits, Descriptors: quota.NewDescriptors(quota.ProcessDescriptorLimit),
		CheckMemory: func(int64) error { return nil }, Refuse: func() error { return nil },
		Changed: func() {
			select {
			case f.changed <- struct{}{}:
			default:
			}
		},
	})
	t.Cleanup(f.Close)
	return f
}

func (f *fixture) socket(name string) address.Address {
	return address.Address{Path: filepath.Join(f.dir, name)}
}

func (f *fixture) rule(bind string, targets ...string) Wanted {
	direct := []rule.Route{nil}
	r := rule.Rule{Bind: rule.End{Addresses: []address.Address{f.socket(bind)}, Routes: direct}, Proxy: rule.End{Routes: direct}}
	for _, target := range targets {
		r.Proxy.Addresses = append(r.Proxy.Addresses, f.socket(target))
	}
	return Wanted{ConfigMap: bind, Rule: r}
}

// serve starts a target that answers each byte with its one-letter name.
func (f *fixture) serve(name string) net.Listener {
	listener, err := stream.Listen(f.t.Context(), f.socket(name))
	must(f.t, err)
	var wg sync.WaitGroup
	wg.Go(func() {
		stream.Accept(listener, &wg, func(conn net.Conn) {
			defer conn.Close()
			defer context.AfterFunc(f.t.Context(), func() { conn.Close() })()
			for err := error(nil); err == nil; {
				_, err = conn.Read(make([]byte, 1))
				_, _ = io.WriteString(conn, name)
			}
		})
	})
	f.t.Cleanup(func() { listener.Close(); wg.Wait() })
	return listener
}

func (f *fixture) dial(name string) stream.Socket {
	f.t.Helper()
	socket, err := stream.Dial(f.t.Context(), f.socket(name))
	must(f.t, err)
	must(f.t, socket.SetDeadline(time.Now().Add(time.Minute)))
	f.t.Cleanup(socket.Reset)
	return socket
}

// awaitFailure waits until the only failure contains the text, or until there is none if it is empty.
func (f *fixture) awaitFailure(text string) {
	f.t.Helper()
	for timeout := time.After(time.Minute); ; {
		failures := f.Status().Failures
		if text == "" && len(failures) == 0 || text != "" && len(failures) == 1 && strings.Contains(failures[0].Cause, text) {
			return
		}
		select {
		case <-f.changed:
		case <-timeout:
			f.t.Fatalf("the failures are %v, want %q", failures, text)
		}
	}
}

// ask returns the name of the target, or "" if the stream has ended.
func ask(socket stream.Socket) string {
	_, _ = socket.Write([]byte{0})
	answer := make([]byte, 1)
	n, _ := socket.Read(answer)
	return string(answer[:n])
}

func TestRemovingARuleEndsItsStreamsAndNoOthers(t *testing.T) {
	f := newFixture(t, quota.Limits{})
	f.serve("a")
	f.Set([]Wanted{f.rule("kept", "a"), f.rule("removed", "a")})
	kept, removed := f.dial("kept"), f.dial("removed")
	if got := ask(kept) + ask(removed); got != "aa" {
		t.Fatalf("got %q", got)
	}
	f.Set([]Wanted{f.rule("kept", "a")})
	if _, err := io.ReadAll(removed); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the removed rule's stream ended with %v", err)
	}
	if _, err := stream.Dial(t.Context(), f.socket("removed")); err == nil || ask(kept) != "a" {
		t.Errorf("dialling the removed rule gives %v, and the other stream answers %q", err, ask(kept))
	}
}

func TestStreamsAreSpreadOverTheTargetsThatWork(t *testing.T) {
	f := newFixture(t, quota.Limits{})
	f.serve("a")
	f.serve("b")
	f.Set([]Wanted{f.rule("in", "a", "down", "b")})
	var got string
	for range 8 {
		got += ask(f.dial("in"))
	}
	if len(got) != 8 || strings.Count(got, "a") < 2 || strings.Count(got, "b") < 2 {
		t.Errorf("eight streams reached %q", got)
	}
}

func TestAStreamPastTheRulesLimitIsRefusedAndOpenOnesOutliveStopAccepting(t *testing.T) {
	f := newFixture(t, quota.Limits{RuleStreams: 1})
	f.serve("a")
	f.Set([]Wanted{f.rule("in", "a")})
	open := f.dial("in")
	if first, second := ask(open), ask(f.dial("in")); first != "a" || second != "" {
		t.Errorf("got %q and %q", first, second)
	}
	f.StopAccepting()
	if _, err := stream.Dial(t.Context(), f.socket("in")); err == nil || ask(open) != "a" {
		t.Errorf("a new stream gets %v, and the open one answers %q", err, ask(open))
	}
}

func TestARuleOnABusyAddressReportsThatAndListensOnceItIsFree(t *testing.T) {
	f := newFixture(t, quota.Limits{})
	f.serve("a")
	other := f.serve("b")
	f.Set([]Wanted{f.rule("b", "a")})
	f.awaitFailure("address already in use")
	must(t, other.Close())
	f.awaitFailure("")
	if got := ask(f.dial("b")); got != "a" {
		t.Errorf("got %q", got)
	}
}

func TestARuleThatLeadsBackToItselfIsReported(t *testing.T) {
	f := newFixture(t, quota.Limits{})
	f.Set([]Wanted{f.rule("in", "in")})
	ask(f.dial("in"))
	f.awaitFailure(errLoop.Error())
}
