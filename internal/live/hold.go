package live

import (
	"net/netip"
	"slices"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
)

// A hold keeps new keys from meeting old grants. Each kind has its own watch, so
// after a break the keys may be back while allows still lacks the deny that was
// written with them. While the hold is on, edits of keys and facts only narrow what is newly
// admitted. What is open already is judged by the edits in full, so that a key
// which merely moved is not cut.
type hold struct {
	on bool
	// epoch counts the reasons to doubt allows. Only a list that began after the
	// last of them lifts the hold.
	epoch uint64
	// narrowed has the keys that stayed, and the facts from before. It is nil until
	// either is edited.
	narrowed *access.Table
	versions map[*Feed]string // to report once the hold is lifted
}

// holds reports whether a kind's edits wait for the hold. The caller holds s.mu.
func (s *State) holds(kind config.Kind) bool { return s.hold.on && mayOutrunAllows(kind) }

func mayOutrunAllows(kind config.Kind) bool { return kind.DecidesAccess() && kind != config.Allows }

// fork must come before an edit reaches s.table. The caller holds s.mu.
func (s *State) fork() {
	if s.hold.on && s.hold.narrowed == nil {
		s.hold.narrowed = s.table.Fork()
	}
}

func (s *State) narrow(configMap string, edit *access.Authorized) {
	if s.fork(); s.hold.on {
		s.hold.narrowed.SetAuthorized(configMap, access.Narrow(s.hold.narrowed.Authorized(configMap), edit), func(string) {})
	}
}

// common returns what both the full table and the narrowed one allow.
func common(full, narrowed access.Verdict) access.Verdict {
	if !narrowed.Allowed && !narrowed.Unresolved {
		return narrowed
	}
	if len(full.Addresses) > 0 {
		full.Addresses = slices.DeleteFunc(full.Addresses, func(ip netip.Addr) bool { return !slices.Contains(narrowed.Addresses, ip) })
		if len(full.Addresses) == 0 {
			return access.Verdict{Reason: "the gateway is catching up with its grants"}
		}
	}
	return full
}

// doubtAllows puts the hold on. The caller holds s.mu.
func (s *State) doubtAllows() {
	s.hold.epoch++
	if !s.hold.on {
		s.hold.on, s.hold.versions = true, map[*Feed]string{}
	}
}

// trustAllows lifts the hold, if a list that began in epoch is enough for that.
// The caller holds s.mu.
func (s *State) trustAllows(epoch uint64) {
	if !s.hold.on || s.hold.epoch != epoch {
		return
	}
	for feed, version := range s.hold.versions {
		feed.status.Version = version
	}
	s.hold = hold{epoch: epoch}
}
