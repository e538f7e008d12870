package e2e

import (
	"encoding/json"
	"syscall"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// auditLine has the fields of the audit log that do not depend on the clock.
type auditLine struct {
	Event, User, Key, Source, Target, ConfigMap, Change string
	BytesSent, BytesReceived, Count                     int
}

func readAuditLine(t *testing.T, text string) (line auditLine) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &line))
	return line
}

func TestAuditLogSaysWhoDidWhatAndByWhichConfigMap(t *testing.T) {
	t.Parallel()
	s, other := startSite(t), testbed.StartBackend(t)
	client, db := s.login(), s.backend.Addr
	expect := func(want auditLine, parts ...string) {
		t.Helper()
		want.User, want.Key, want.Source = "alice", s.key.Fingerprint, client.LocalAddr().String()
		text := s.Stdout.WaitFor(`"event":"`+want.Event+`"`, `"alice"`, want.Target)
		if got := readAuditLine(t, text); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		assertMentions(t, text, append(parts, `"time":`)...)
	}
	const echoed = 27

	expect(auditLine{Event: "login", ConfigMap: "alice-key"})
	closed := client.Open(db)
	closed.AssertAlive()
	expect(auditLine{Event: "open", Target: db, ConfigMap: "alice-db"})
	closed.Close()
	expect(auditLine{Event: "close", Target: db, ConfigMap: "alice-db", BytesSent: echoed, BytesReceived: echoed}, `"seconds":`)

	client.Open(db).AssertAlive()
	s.allow("deny: [%q, %q]", db, other.Addr)
	expect(auditLine{
		Event: "cut", Target: db, ConfigMap: "alice-db", Change: "alice-more", BytesSent: echoed, BytesReceived: echoed,
	}, `"seconds":`, `"reason":`)
	client.AssertRefused(other.Addr)
	expect(auditLine{Event: "denial", Target: other.Addr, ConfigMap: "alice-more"}, `"reason":`)
}

func TestFailedLoginsBeyondAFewAreCountedNotLogged(t *testing.T) {
	t.Parallel()
	const attempts = 30
	s, stranger := startSite(t), testbed.NewKey(t)
	for range attempts {
		s.AssertNoLogin("alice", stranger)
	}
	testbed.Eventually(t, "every attempt is counted", func() bool { return s.Metric("postern_unauthenticated_total") == attempts })
	s.Signal(syscall.SIGTERM) // the count is written at the end, too
	s.Wait()

	logged, counted := len(s.Stdout.Lines(`"event":"denial"`, stranger.Fingerprint)), 0
	for _, text := range s.Stdout.Lines(`"event":"flood"`) {
		counted += readAuditLine(t, text).Count
	}
	if logged == 0 || counted == 0 || logged+counted != attempts {
		t.Errorf("%d attempts were logged and %d counted, of %d", logged, counted, attempts)
	}
}
