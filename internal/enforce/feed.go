package enforce

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Feed reports the progress of one controller to the State.
type Feed struct {
	// Relist asks the controller for a fresh list.
	Relist chan struct{}

	state         *State
	decidesAccess bool
	status        FeedStatus
	problems      map[string][]configmap.Problem // by ConfigMap; only those that have any
	lastSeen      time.Time                      // while the watch is broken: when the source was last known to be reachable

	// A feed is behind if its last list began before the last break of any feed, because whatever broke one watch may have stalled
	// the others too. These are the values of State.breaks when its last list began, and when its last committed list began.
	listing, listed uint64
	broken          bool // the watch broke, and no list has been committed since
	outOfOrder      bool

	lastUpdate      <-chan struct{}
	unfinished      []time.Time // when each update began
	finishedVersion string
}

// FeedStatus describes the state of one feed.
type FeedStatus struct {
	// Kind is a kind of ConfigMap, unless Input is set. It is then the name that InputFeed was given.
	Kind        configmap.Kind
	Input       bool
	Synced      bool
	Version     string    // the resourceVersion enforced
	Trouble     error     // why the watch is broken, or nil
	LastContact time.Time // with the source; before the first, the start
	Problems    []configmap.Problem
}

// Feed registers a controller. Nothing is admitted until each has had its
// first list, so register them all before running any.
func (s *State) Feed(kind configmap.Kind) *Feed { return s.register(FeedStatus{Kind: kind}) }

// InputFeed is Feed for an input to decisions that is not a kind of ConfigMap.
func (s *State) InputFeed(name string) *Feed {
	return s.register(FeedStatus{Kind: configmap.Kind(name), Input: true})
}

func (s *State) register(status FeedStatus) *Feed {
	kind := status.Kind
	status.LastContact = time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &Feed{Relist: make(chan struct{}, 1), state: s, problems: map[string][]configmap.Problem{}}
	f.status, f.decidesAccess = status, status.Input || kind.DecidesAccess()
	if s.feeds[kind] != nil && f.decidesAccess { // the first would no longer be waited for
		s.duplicateFeed = fmt.Errorf("two controllers of %s share a store, which admits nobody (give each a store of its own)", kind)
	}
	s.feeds[kind] = f
	s.publish(*s.current.Load())
	return f
}

// publish completes a snapshot from the feeds, and puts it in force. The caller holds s.mu.
func (s *State) publish(next snapshot) {
	wasSynced := next.synced
	next.synced = s.unsynced() == nil
	if !s.anyBehind() {
		next.hold = nil
	}
	next.disconnectedSince = time.Time{}
	for _, f := range s.feeds {
		if f.status.Trouble != nil && (next.disconnectedSince.IsZero() || f.lastSeen.Before(next.disconnectedSince)) {
			next.disconnectedSince = f.lastSeen
		}
	}
	s.current.Store(&next)
	if next.synced && !wasSynced {
		close(s.synced)
	} else if wasSynced && !next.synced {
		s.synced = make(chan struct{})
	}
}

// anyBehind reports whether the table may lack an edit that is older than one that it has.
func (s *State) anyBehind() bool {
	for _, f := range s.feeds {
		if f.decidesAccess && (f.listed < s.breaks || f.outOfOrder) {
			return true
		}
	}
	return false
}

// requestRelists asks the feeds that are behind for a list, once the broken ones have recovered.
func (s *State) requestRelists() {
	var behind []*Feed
	for _, f := range s.feeds {
		if f.broken {
			return
		}
		if f.decidesAccess && f.listing < s.breaks {
			behind = append(behind, f)
		}
	}
	for _, f := range behind {
		select {
		case f.Relist <- struct{}{}:
		default:
		}
	}
}

// unsynced returns the reason why the State admits nothing yet.
func (s *State) unsynced() error {
	if s.duplicateFeed != nil {
		return s.duplicateFeed
	}
	var waiting error
	gated := false
	for _, kind := range slices.Sorted(maps.Keys(s.feeds)) {
		f := s.feeds[kind]
		gated = gated || kind != configmap.Unknown
		switch {
		case kind == configmap.Unknown || f.status.Synced:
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
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unsynced()
}

// WaitSynced blocks until Synced returns nil.
func (s *State) WaitSynced(ctx context.Context) error {
	s.mu.Lock()
	synced := s.synced
	s.mu.Unlock()
	select {
	case <-synced:
		return nil
	case <-ctx.Done():
		return errors.Join(ctx.Err(), s.Synced())
	}
}

// Healthy fails when a received edit is not being enforced, which a restart may fix. An unreachable API server does not make it fail.
func (s *State) Healthy() error {
	const stuckAfter = time.Minute
	s.mu.Lock()
	defer s.mu.Unlock()
	for kind, f := range s.feeds {
		if len(f.unfinished) > 0 && time.Since(f.unfinished[0]) > stuckAfter {
			return fmt.Errorf("an edit of %s has not been enforced since %s", kind, f.unfinished[0].Format(time.RFC3339))
		}
	}
	return nil
}

// Listing must be called before each list is asked for.
func (f *Feed) Listing() (epoch uint64) {
	f.state.mu.Lock()
	defer f.state.mu.Unlock()
	f.listing = f.state.breaks
	return f.listing
}

// advance records an update that is being committed. The caller holds the State's mu.
func (f *Feed) advance(u *Update) {
	for name, found := range u.Problems {
		f.problems[name] = found
		if len(found) == 0 {
			delete(f.problems, name)
		}
	}
	f.outOfOrder = u.progress.OutOfOrder
	if u.progress.Listed {
		f.status.Synced, f.listed = true, u.progress.Epoch
		f.broken = f.broken && f.status.Trouble != nil
	}
}

// Contact records that the source answered.
func (f *Feed) Contact() {
	f.state.mu.Lock()
	recovered := f.status.Trouble != nil
	f.status.LastContact, f.status.Trouble = time.Now(), nil
	if recovered {
		f.state.publish(*f.state.current.Load())
	}
	f.state.mu.Unlock()
	if recovered {
		f.state.notify()
	}
}

// Broken records that edits may be missed: from now or, if the watch went silent, since its last response. The known state stays
// in force.
func (f *Feed) Broken(cause error, silent bool) {
	f.state.mu.Lock()
	if f.status.Trouble == nil {
		f.lastSeen = time.Now()
		if silent {
			f.lastSeen = f.status.LastContact
		}
		if f.decidesAccess {
			f.broken = true
			f.state.breaks++
		}
	}
	f.status.Trouble = cause
	f.state.publish(*f.state.current.Load())
	f.state.mu.Unlock()
	f.state.notify()
}

// Status returns the status of every feed, by kind.
func (s *State) Status() []FeedStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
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

// TableAndProblems returns the table in force, and the problems that the ConfigMaps of a kind have in that very table.
func (s *State) TableAndProblems(kind configmap.Kind) (table *access.Table, problems []configmap.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.feeds[kind]; f != nil {
		problems = slices.Concat(slices.Collect(maps.Values(f.problems))...)
	}
	return s.current.Load().table, problems
}
