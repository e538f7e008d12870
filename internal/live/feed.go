package live

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/config"
)

// A Feed is how the controller of one kind tells the State how far it has got.
type Feed struct {
	// Relist asks the controller for a fresh list.
	Relist chan struct{}

	state    *State
	status   FeedStatus
	problems map[string][]config.Problem // by ConfigMap; only those that have any
	lostAt   time.Time                   // while there is Trouble: when the source was last known to be there
	applying time.Time                   // since when a batch is being enforced, if one is
}

// FeedStatus tells how well the State knows one kind.
type FeedStatus struct {
	Kind        config.Kind
	Synced      bool
	Version     string    // the resourceVersion enforced
	Trouble     error     // why the watch is broken, or nil
	LastContact time.Time // with the source; before the first, the start
	Problems    []config.Problem
}

// Feed announces a controller. Nothing is admitted until each has had its
// first list, so announce them all before running any.
func (s *State) Feed(kind config.Kind) *Feed {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &Feed{Relist: make(chan struct{}, 1), state: s, status: FeedStatus{Kind: kind, LastContact: time.Now()}, problems: map[string][]config.Problem{}}
	if s.feeds[kind] != nil && kind.DecidesAccess() { // the first would no longer be waited for
		s.fedTwice = fmt.Errorf("two controllers of %s share a store, which admits nobody (give each a store of its own)", kind)
	}
	s.feeds[kind] = f
	s.updateSynced()
	return f
}

func (s *State) updateSynced() {
	was := s.isSynced
	s.isSynced = s.unsynced() == nil
	if s.isSynced && !was {
		close(s.synced)
	} else if was && !s.isSynced {
		s.synced = make(chan struct{})
	}
}

// unsynced says what keeps the State closed.
func (s *State) unsynced() error {
	if s.fedTwice != nil {
		return s.fedTwice
	}
	var waiting error
	gated := false
	for _, kind := range config.Kinds {
		f := s.feeds[kind]
		gated = gated || f != nil
		switch {
		case f == nil || f.status.Synced:
		case f.status.Trouble != nil:
			return f.status.Trouble
		default:
			waiting = fmt.Errorf("waiting for the first list of %s", kind)
		}
	}
	if !gated {
		return errors.New("no controller feeds the store")
	}
	return waiting
}

// Synced returns nil once every kind has been listed, and until then the reason.
func (s *State) Synced() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.unsynced()
}

// WaitSynced blocks until Synced returns nil.
func (s *State) WaitSynced(ctx context.Context) error {
	s.mu.RLock()
	synced := s.synced
	s.mu.RUnlock()
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return errors.Join(ctx.Err(), s.Synced())
	}
}

// Healthy fails when an edit that was heard of is not getting enforced, which a
// restart may cure. An API server that is away is no such case.
func (s *State) Healthy() error {
	const stuckAfter = time.Minute
	s.mu.RLock()
	defer s.mu.RUnlock()
	for kind, f := range s.feeds {
		if !f.applying.IsZero() && time.Since(f.applying) > stuckAfter {
			return fmt.Errorf("an edit of %s has not been enforced since %s", kind, f.applying.Format(time.RFC3339))
		}
	}
	return nil
}

// Progress is how far a batch of edits brings a feed.
type Progress struct {
	Version string // "" if it is no further
	Listed  bool   // the batch holds a whole list
	Epoch   uint64 // what Listing returned before that list
}

// Listing must be called before each list is asked for.
func (f *Feed) Listing() (epoch uint64) {
	f.state.mu.RLock()
	defer f.state.mu.RUnlock()
	return f.state.hold.epoch
}

// Apply runs enforce, which puts a batch of edits in force and returns the
// problems of each ConfigMap in it, and then records the progress.
func (f *Feed) Apply(p Progress, enforce func() map[string][]config.Problem) {
	s, kind := f.state, f.status.Kind
	s.mu.Lock()
	f.applying = time.Now()
	if allows := s.feeds[config.Allows]; mayOutrunAllows(kind) && p.Listed && f.status.Synced && allows != nil && !s.gathering {
		// Whatever broke this watch may have silenced the other, unnoticed so far.
		s.doubtAllows()
		select {
		case allows.Relist <- struct{}{}:
		default:
		}
	}
	s.mu.Unlock()

	problems := enforce()

	s.mu.Lock()
	if kind == config.Allows && p.Listed {
		s.trustAllows(p.Epoch)
	}
	f.applying = time.Time{}
	maps.Copy(f.problems, problems)
	for name, found := range problems {
		if len(found) == 0 {
			delete(f.problems, name)
		}
	}
	switch {
	case p.Version == "":
	case s.holds(kind):
		s.hold.versions[f] = p.Version
	default:
		f.status.Version = p.Version
	}
	f.status.Synced = f.status.Synced || p.Listed
	s.updateSynced()
	s.mu.Unlock()
	s.notify()
}

// Contact records that the source answered.
func (f *Feed) Contact() {
	f.state.mu.Lock()
	recovered := f.status.Trouble != nil
	f.status.LastContact, f.status.Trouble = time.Now(), nil
	f.state.mu.Unlock()
	if recovered {
		f.state.notify()
	}
}

// Broken records that edits may be going unseen: from now or, if the watch fell
// silent, since it was last heard. What is known stays in force.
func (f *Feed) Broken(trouble error, silent bool) {
	f.state.mu.Lock()
	if f.status.Trouble == nil {
		if f.lostAt = time.Now(); silent {
			f.lostAt = f.status.LastContact
		}
	}
	if f.status.Trouble = trouble; f.status.Kind == config.Allows {
		f.state.doubtAllows()
	}
	f.state.mu.Unlock()
	f.state.notify()
}

// Status returns that of every feed, by kind.
func (s *State) Status() []FeedStatus {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var all []FeedStatus
	for _, kind := range slices.Sorted(maps.Keys(s.feeds)) {
		f := s.feeds[kind]
		status := f.status
		for _, name := range slices.Sorted(maps.Keys(f.problems)) {
			status.Problems = append(status.Problems, f.problems[name]...)
		}
		all = append(all, status)
	}
	return all
}
