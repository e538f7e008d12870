package live

import (
	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
)

// A hold keeps new keys from meeting old grants. Each kind has its own watch, so
// after a break the keys may be back while allows still lacks the deny that was
// written with them. While the hold is on, edits of keys only narrow access.
type hold struct {
	on bool
	// epoch counts the reasons to doubt allows. Only a list that began after the
	// last of them lifts the hold.
	epoch   uint64
	waiting map[string]*access.Authorized // the edits in full, by ConfigMap
	version string                        // of authorized, to report once they apply
}

// doubtAllows puts the hold on. The caller holds s.mu.
func (s *State) doubtAllows() {
	s.hold.epoch++
	if !s.hold.on {
		s.hold.on, s.hold.waiting = true, map[string]*access.Authorized{}
	}
}

// trustAllows lifts the hold, if a list that began in epoch is enough for that.
func (s *State) trustAllows(epoch uint64) {
	s.change(func(causes causes) {
		if !s.hold.on || s.hold.epoch != epoch {
			return
		}
		for name, authorized := range s.hold.waiting {
			s.table.SetAuthorized(name, authorized, causes.blame(name))
		}
		version := s.hold.version
		s.hold = hold{epoch: epoch}
		// What these edits took away was cut when they arrived.
		if keys := s.feeds[config.Authorized]; keys != nil && version != "" {
			keys.status.Version = version
		}
	})
}
