package records

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/record"
)

// A site is a Store on a folder, and the changes that it has reported.
type site struct {
	*Store
	folder  string
	changes chan *Held
}

const name = "postern-sign-in-0123456789abcdef0123456789abcdef"

func newSite(t *testing.T) *site {
	s := &site{folder: filepath.Join(t.TempDir(), "state"), changes: make(chan *Held, 16)}
	state := enforce.New("")
	s.Store = New(Config{Folder: s.folder, State: state, Log: logr.Discard()})
	s.Observe(Observer{Changed: func(_, now *Held) { s.changes <- now }})
	key, _ := record.NewKey(make([]byte, 32))
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { s.Run(t.Context(), key) })
	if err := state.WaitSynced(t.Context()); err != nil {
		t.Fatal(err)
	}
	return s
}

// put stores a sign-in, and returns it once it is in force.
func (s *site) put(t *testing.T, user string) *Held {
	t.Helper()
	next := record.Record{SignIn: &access.SignIn{User: user, Key: "key"}, Refresh: record.Refresh{Token: []byte("token")}}
	if _, err := s.Edit(t.Context(), name, func(*record.Record) (record.Record, error) { return next, nil }); err != nil {
		t.Fatal(err)
	}
	for {
		if held := <-s.changes; held.SignIn() != nil {
			return held
		}
	}
}

func (s *site) userInTable() string {
	if signedIn, _ := s.conf.State.Table().SignInOf("key", time.Now()); signedIn.SignIn != nil {
		return signedIn.User
	}
	return ""
}

func TestARecordIsInTheTableUntilItIsDeleted(t *testing.T) {
	s := newSite(t)
	first := s.put(t, "ann")
	if s.userInTable() != "ann" || first.Record.Refresh.Token != nil {
		t.Errorf("the table has %q, and the refresh token %q is kept", s.userInTable(), first.Record.Refresh.Token)
	}
	s.put(t, "bob")
	if err := s.DeleteUnchanged(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	if held, _ := s.Read(t.Context(), name); held == nil {
		t.Fatal("a record that had changed was deleted")
	}
	if err := s.Delete(t.Context(), first); err != nil || <-s.changes != nil || s.userInTable() != "" {
		t.Errorf("after the deletion, the table has %q: %v", s.userInTable(), err)
	}
}

func TestAnEditedRecordLeavesTheTable(t *testing.T) {
	s := newSite(t)
	s.put(t, "ann")
	file := filepath.Join(s.folder, name+".json")
	content, _ := os.ReadFile(file)
	draft := filepath.Join(s.folder, "draft")
	if err := errors.Join(os.WriteFile(draft, bytes.ReplaceAll(content, []byte("ann"), []byte("eve")), 0o600),
		os.Rename(draft, file)); err != nil {
		t.Fatal(err)
	}
	if held := <-s.changes; !errors.Is(held.Err, record.ErrBadSeal) || s.userInTable() != "" {
		t.Errorf("got %v, and the table has %q", held.Err, s.userInTable())
	}
}

func TestAnEditStartsAgainIfSomebodyElseWroteFirst(t *testing.T) {
	s := newSite(t)
	s.put(t, "ann")
	var seen []string
	_, err := s.Edit(t.Context(), name, func(current *record.Record) (record.Record, error) {
		seen = append(seen, current.SignIn.User)
		if len(seen) == 1 {
			s.put(t, "bob")
		}
		return *current, nil
	})
	if err != nil || !slices.Equal(seen, []string{"ann", "bob"}) {
		t.Errorf("it saw %q: %v", seen, err)
	}
}
