package signin

import (
	"io"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAGuestIsToldWhatToDoAndCanDoNothingElse(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.apply(testbed.Allows("me", "me: {dial: [%s]}", s.db.Addr))
	h := s.start().guest()
	plain := testbed.Start(t, s.SSH("me", h.key))
	plain.Stdout.WaitFor("ten minutes")
	destination := "-p " + testbed.Port(s.SSHAddr) + " me@127.0.0.1"
	assertContains(t, plain.Stdout.String(), "you are not signed in", "ssh -L 8400:postern:80 "+destination, "http://localhost:8400",
		"ssh "+destination+" login < TOKEN", h.key.Fingerprint)

	assertContains(t, h.AssertRefused(s.db.Addr), "ssh -L 8400:postern:80 "+destination)
	h.AssertRefused("postern:81")
	if _, err := h.Listen("tcp", testbed.FreeAddr(t)); err == nil {
		t.Error("a guest can listen")
	}
	if s.db.Accepted() != 0 {
		t.Error("a guest reached the target")
	}
	s.AssertNoLogin(alice, h.key)
}

func TestAfterASignInHasEndedStockSSHSaysWhyAndHowToSignInAgain(t *testing.T) {
	t.Parallel()
	s, local := newSite(t).start(refreshEachSecond...), testbed.FreeAddr(t)
	h := s.signIn(testbed.Person("alice", "dba"))
	open := testbed.Start(t, s.SSH(alice, h.key))
	open.Stdout.WaitFor(s.db.Addr)
	s.provider.Disable(testbed.Person("alice"))
	open.Stderr.WaitFor("postern:", "log in as me")
	s.assertEnded(h.key, "invalid_grant")

	testbed.Run(t, s.SSH(alice, h.key, "-N")).Stderr.WaitFor("your sign-in has ended", "invalid_grant", "log in as me")
	again := testbed.Start(t, s.SSH("me", h.key, "-N", "-L", local+":"+s.db.Addr))
	testbed.Dial(t, local).WaitClosed()
	again.Stderr.WaitFor("your sign-in as "+alice+" has ended", "invalid_grant", "-L 8400:postern:80")
}

func TestMeIsSpecialOnlyWithAnIssuerAndWithoutAUserOfThatName(t *testing.T) {
	t.Parallel()
	s, listed, key := newSite(t).start(), testbed.NewKey(t), testbed.NewKey(t)
	waitNoGuests := func() {
		testbed.Eventually(t, "a guest is turned down", func() bool {
			_, err := s.TryLogin("me", key)
			return err != nil
		})
	}
	s.apply(testbed.Authorized("me", "me", listed.Line), testbed.Allows("me-db", "me: {dial: [%s]}", s.db.Addr))
	waitNoGuests()
	s.Login("me", listed).Open(s.db.Addr).AssertAlive()

	s.dir.Delete("me")
	s.Login("me", key)
	s.dir.Delete("corp")
	s.dir.Delete("ci")
	waitNoGuests()
}

func TestAUsersOwnNamePassesOverKeysThatAreNotSignedIn(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	ended, h := s.signIn(testbed.Person("alice", "dba")), s.signIn(testbed.Person("alice", "dba"))
	ended.MustRun("logout", "")
	client, err := s.TryLogin(alice, testbed.NewKey(t), ended.key, h.key)
	must(t, err)
	s.reachDB(client)
	s.AssertNoLogin("bob@corp.example", h.key)
}

func TestACrowdOfGuestsNeitherKeepsAUserOutNorFloodsTheProviderOrTheAPIServer(t *testing.T) {
	t.Parallel()
	const crowd, pool, active = 300, 256, 60
	s, listed := newClusterSite(t), testbed.NewKey(t)
	s.apply(testbed.Authorized("deploy-key", "deploy", listed.Line))
	writes := testbed.StartWriteLog(t, s.installation.Account)
	s.installation.Account = writes.Account
	user := s.start().signIn(testbed.Person("alice", "dba"))
	stream := s.reachDB(user.Client)

	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).DialContext(t.Context(), "tcp", s.SSHAddr)
	if err != nil {
		testbed.Skip(t, "this machine has no second loopback address: %v", err)
	}
	newcomer, err := testbed.ConnectOver(t, conn, testbed.ClientConfig("me", testbed.NewKey(t)))
	must(t, err)

	var guests []*testbed.Client
	key := testbed.NewKey(t)
	for range crowd {
		guests = append(guests, s.Login("me", key))
	}
	const excess = crowd + 1 - pool
	guests[excess-1].WaitEnded()
	if evicted := s.Metric(`postern_limited_total{limit="guests"}`); evicted != excess {
		t.Errorf("%v guests were disconnected, want %d", evicted, excess)
	}

	forged := testbed.StartProvider(t).Mint(testbed.Claims{"iss": s.provider.URL, "sub": "build", "aud": testbed.JobAudience})
	recordWrites := func() int {
		return len(slices.DeleteFunc(writes.Writes("leases"), func(write string) bool {
			return strings.Contains(write, "-leader") || strings.Contains(write, "-replica-")
		}))
	}
	writesBefore, requestsBefore, began := recordWrites(), s.provider.Requests(), time.Now()
	for _, guest := range guests[crowd-active:] {
		assertResult(t, guest.Run("login", forged), 1, "failed to verify signature")
		page, err := url.Parse(guest.BeginSignIn("corp"))
		must(t, err)
		assertContains(t, guest.Browse(testbed.PortalURL+"/callback?code=made-up&state="+page.Query().Get("state")).Text, "not signed in")
	}
	// One address may send ten bad codes at once. After that, keys are loaded and codes are sent every few seconds.
	if got, most := s.provider.Requests()-requestsBefore, 16+int(time.Since(began).Seconds()); got > most {
		t.Errorf("the provider got %d requests, want at most %d", got, most)
	}
	if got := recordWrites() - writesBefore; got > 1 { // the replica may create its report
		t.Errorf("the API server got %d writes", got)
	}

	stream.AssertAlive()
	s.reachDB(s.Login("me", user.key))
	s.reachDB(s.Login("deploy", listed))
	s.guest().MustRun("login", s.provider.JobToken("build"))
	newcomer.SignIn(s.provider, "corp", testbed.Person("bob"))
}

func TestAGuestsStreamsAndRequestsAreBounded(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	h := s.guest()
	for range 16 {
		h.Open(testbed.PortalTarget)
	}
	if _, err := h.TryOpen(testbed.PortalTarget); err == nil || !strings.Contains(err.Error(), "a guest may have 16 streams") {
		t.Errorf("the next stream: got %v", err)
	}
	for range 200 {
		_, _ = h.TryOpen(s.db.Addr) // each is refused, until the connection ends
	}
	h.WaitEnded()
	s.Stdout.WaitFor(h.key.Fingerprint, "the guest did not sign in: a guest may make 200 requests")
}

func TestTheLimitOnAGuestsBytesEndsWithTheSignIn(t *testing.T) {
	t.Parallel()
	const pieces = 64 // a mebibyte in all
	s, piece := newSite(t).start(), make([]byte, 16<<10)
	h := s.guest()
	if result, err := h.TryRun("login", strings.Repeat("x", 1<<20)); err == nil && result.Status == 0 {
		t.Errorf("got %+v", result)
	}
	// The command may have ended before the client had sent enough. The gateway must read each request before it answers.
	for range pieces {
		_, _, _ = h.SendRequest("padding@example.com", true, piece) // each is refused, until the connection ends
	}
	h.WaitEnded()
	s.Stdout.WaitFor(h.key.Fingerprint, "the guest did not sign in", "bytes came before a login")

	stream := s.reachDB(s.signIn(testbed.Person("alice", "dba")).Client)
	for range pieces {
		_, err := stream.Write(piece)
		must(t, err)
		_, err = io.CopyN(io.Discard, stream, int64(len(piece)))
		must(t, err)
	}
}

func TestARevokedKeyAndACertificateCannotSignIn(t *testing.T) {
	t.Parallel()
	s := newSite(t).start()
	s.AssertNoLogin("me", testbed.NewKey(t).Certify(t, "-n", "me"))

	h := s.guest()
	s.apply(testbed.ConfigMap("stolen", "authorized", map[string]string{"revoked_keys": h.key.Line}))
	testbed.Eventually(t, "the key is revoked", func() bool {
		_, err := s.TryLogin("me", h.key)
		return err != nil
	})
	s.assertRefused(t, h, h.TrySignIn(s.provider, "corp", testbed.Person("alice", "dba")).Text, "is revoked by stolen")
}
