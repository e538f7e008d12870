package control

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/sessions"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// useOwnFolder returns the folder that sockets are then created in.
func useOwnFolder(t *testing.T) string {
	home, err := os.MkdirTemp("", "control") // the path of t.TempDir can be too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	t.Setenv("HOME", home)
	t.Setenv("XDG_CACHE_HOME", home)
	if len(folders()) != 1 {
		t.Skip("this machine has /run/postern, which the test must not touch")
	}
	return folders()[0]
}

func TestAskReturnsTheListingOfEachGatewayOverASocketThatOnlyItsOwnerCanUse(t *testing.T) {
	folder := useOwnFolder(t)
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for _, instance := range []string{"a", "b"} {
		listener, err := Listen(t.Context(), instance, t.TempDir())
		must(t, err)
		wg.Go(func() {
			Serve(t.Context(), listener, func() Listing { return Listing{Instance: instance, Open: []sessions.Open{{ID: 7}}} }, nil)
		})
	}
	listings, err := Ask(t.Context())
	if err != nil || len(listings) != 2 || listings[1].Instance != "b" || listings[1].Open[0].ID != 7 {
		t.Errorf("got %+v and %v", listings, err)
	}
	for path, want := range map[string]os.FileMode{folder: 0o700, filepath.Join(folder, "a.sock"): 0o600} {
		info, err := os.Stat(path)
		must(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("%s has the mode %s, want %s", path, info.Mode().Perm(), want)
		}
	}
}

func TestTheSocketIsNeverCreatedWhereAGrantCouldNameIt(t *testing.T) {
	socketDir := filepath.Dir(useOwnFolder(t))
	if _, err := Listen(t.Context(), "a", socketDir); err == nil || !strings.Contains(err.Error(), "--socket-dir") {
		t.Errorf("got %v", err)
	}
}

func TestAskRemovesADeadSocketOnlyOnceItIsOld(t *testing.T) {
	folder := useOwnFolder(t)
	must(t, os.MkdirAll(folder, 0o700))
	path := filepath.Join(folder, "dead.sock")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	listener.SetUnlinkOnClose(false)
	must(t, listener.Close())
	for _, age := range []time.Duration{-time.Hour, time.Hour} {
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
		if listings, err := Ask(t.Context()); len(listings) != 0 || err != nil {
			t.Errorf("got %+v and %v", listings, err)
		}
		if _, err := os.Stat(path); (err != nil) != (age > 0) {
			t.Errorf("at an age of %s, looking for the socket gives %v", age, err)
		}
	}
}

func TestDisconnectReachesOnlyTheNamedGatewayAndReturnsItsAnswer(t *testing.T) {
	useOwnFolder(t)
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	for _, instance := range []string{"A", "B"} {
		listener, err := Listen(t.Context(), instance, t.TempDir())
		must(t, err)
		wg.Go(func() {
			Serve(t.Context(), listener, func() Listing { return Listing{Instance: instance} }, func(id uint64, author, reason string) error {
				return fmt.Errorf("%s got %d from %s: %s", instance, id, author, reason)
			})
		})
	}
	uid, err := ParseUID(" b-7\r\n")
	must(t, err)
	err = Disconnect(t.Context(), uid.Instance, Disconnection{uid.ID, "root", "why"})
	if err == nil || err.Error() != "B got 7 from root: why" {
		t.Errorf("got %v", err)
	}
	for _, text := range []string{"7", "B-", "-7", "../B-7", "B-7-8", "B-99999999999999999999"} {
		if _, err := ParseUID(text); err == nil {
			t.Errorf("%q is taken as an ID", text)
		}
	}
}
