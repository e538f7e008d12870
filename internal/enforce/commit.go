package enforce

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Progress describes the position of a feed after a batch of edits.
type Progress struct {
	Version string // "" if it has not advanced
	Listed  bool   // the batch holds a whole list
	Epoch   uint64 // what Listing returned before that list
	// OutOfOrder means that edits which came before the batch are still to be committed.
	OutOfOrder bool
}

// An Update is one feed's part of a change.
type Update struct {
	// Edit, if set, changes the table. It must be quick, and do nothing else. touchedBy
	// returns what to pass to the table's setter for a ConfigMap.
	Edit func(table *access.Table, touchedBy func(configMap string) access.Touched)
	// EditObjects is like Edit, for the inputs that are not ConfigMaps.
	EditObjects func(table *access.Table, affectedBy func(object string) access.Affected)
	// Problems replace those of each ConfigMap in the batch.
	Problems map[string][]configmap.Problem
	// Documents are passed on to the observers, as Version.Edited.
	Documents map[string]*configmap.Document

	feed     *Feed
	progress Progress
	previous <-chan struct{} // closed when the feed's update before this one is finished
	finished chan struct{}
}

// Begin starts an update. Each must be committed, in the order in which they began.
func (f *Feed) Begin(progress Progress) *Update {
	f.state.mu.Lock()
	defer f.state.mu.Unlock()
	u := &Update{feed: f, progress: progress, previous: f.lastUpdate, finished: make(chan struct{})}
	f.lastUpdate = u.finished
	f.unfinished = append(f.unfinished, time.Now())
	return u
}

// Commit puts updates in force for new requests, as one change. The caller must then call
// finish, which closes the connections that lost access and records the progress. It may
// take long for a user with many streams, so further changes may be committed meanwhile.
// Streams stop passing bytes at the commit, because they call Admission.Confirm.
//
// No admission is missed: what registers after the commit is decided on the new table,
// and what registered before it is found by finish.
func (s *State) Commit(updates ...*Update) (finish func()) {
	touched, addresses := causes{}, addressCauses{}
	affectedBy := func(object string) access.Affected {
		return access.Affected{User: touched.touchedBy(object), Address: func(ip netip.Addr) { addresses[ip] = object }}
	}
	s.mu.Lock()
	next := *s.current.Load()
	replaced := next.table
	next.table = replaced.Clone()
	for _, u := range updates {
		if u.Edit != nil {
			u.Edit(next.table, touched.touchedBy)
		}
		if u.EditObjects != nil {
			u.EditObjects(next.table, affectedBy)
		}
		u.feed.advance(u)
	}
	if next.synced && s.anyBehind() {
		next.hold = next.hold.with(replaced, touched)
	}
	change := next.beginChange(touched, addresses)
	at := time.Now()
	s.publish(next)
	enforced := s.committed(at, updates)
	s.requestRelists()
	s.mu.Unlock()

	return func() {
		s.enforce(change)
		for _, u := range updates {
			u.finish()
		}
		s.notify()
		enforced()
	}
}

func (u *Update) finish() {
	if u.previous != nil {
		<-u.previous
	}
	defer close(u.finished)
	s, f := u.feed.state, u.feed
	s.mu.Lock()
	defer s.mu.Unlock()
	f.unfinished = f.unfinished[1:]
	if u.progress.Version != "" {
		f.finishedVersion = u.progress.Version
	}
	// An edit that the hold keeps from widening access is not yet enforced.
	behind := s.anyBehind()
	for _, feed := range s.feeds {
		if !behind || !feed.decidesAccess {
			feed.status.Version = feed.finishedVersion
		}
	}
}

// addressCauses maps each address whose streams a change affects to an object that changed.
type addressCauses map[netip.Addr]string

// withClusterIPs adds the ClusterIPs that lead to the addresses.
func (c addressCauses) withClusterIPs(table *access.Table) addressCauses {
	all := maps.Clone(c)
	for ip, cause := range c {
		for clusterIP := range table.ClusterIPsTo(ip) {
			all[clusterIP] = cmp.Or(c[clusterIP], cause)
		}
	}
	return all
}

// causes maps each user whom a change touches to the ConfigMaps that touched them.
type causes map[string][]string

func (c causes) touchedBy(configMap string) access.Touched {
	const maxCauses = 8
	return func(user string) {
		if len(c[user]) < maxCauses && !slices.Contains(c[user], configMap) {
			c[user] = append(c[user], configMap)
		}
	}
}

func (c causes) includeSignInGroup() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c)), access.IsSignInGroup)
}

// of returns the Change of a user's cuts.
func (c causes) of(user string) string {
	names := slices.Concat(c[user], c[access.AnyUser])
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
