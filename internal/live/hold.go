package live

import (
	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
)

// A hold keeps new keys from meeting old grants. Each kind has its own watch, so
// after a break the keys may be back while allows still lacks the deny that was
// written with them. While the hold is on, edits of keys only narrow what is newly
// admitted. What is open already is judged by the edits in full, so that a key
// which merely moved is not cut.
type hold struct {
	on bool
	// epoch counts the reasons to doubt allows. Only a list that began after the
	// last of them lifts the hold.
	epoch    uint64
	narrowed *access.Table // nil until keys are edited
	version  string        // of authorized, to report once the hold is lifted
}

// admitting returns the table that decides on anything new. The caller holds s.mu.
func (s *State) admitting() *access.Table {
	if s.hold.narrowed != nil {
		return s.hold.narrowed
	}
	return s.table
}

// narrow must come before the edit reaches s.table. The caller holds s.mu.
func (s *State) narrow(configMap string, edit *access.Authorized) {
	if !s.hold.on {
		return
	}
	if s.hold.narrowed == nil {
		s.hold.narrowed = s.table.ForkKeys()
	}
	s.hold.narrowed.SetAuthorized(configMap, access.Narrow(s.hold.narrowed.Authorized(configMap), edit), func(string) {})
}

// doubtAllows puts the hold on. The caller holds s.mu.
func (s *State) doubtAllows() {
	s.hold.epoch++
	s.hold.on = true
}

// trustAllows lifts the hold, if a list that began in epoch is enough for that.
// The caller holds s.mu.
func (s *State) trustAllows(epoch uint64) {
	if !s.hold.on || s.hold.epoch != epoch {
		return
	}
	if keys := s.feeds[config.Authorized]; keys != nil && s.hold.version != "" {
		keys.status.Version = s.hold.version
	}
	s.hold = hold{epoch: epoch}
}
