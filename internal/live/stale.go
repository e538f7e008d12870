package live

import (
	"fmt"
	"time"
)

// TooStale says why nothing new is admitted, if MaxStaleness is the reason.
func (s *State) TooStale() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.tooStale()
}

func (s *State) tooStale() error {
	if s.MaxStaleness == 0 {
		return nil
	}
	for _, f := range s.feeds {
		if f.status.Trouble != nil && time.Since(f.lostAt) > s.MaxStaleness {
			return fmt.Errorf("the gateway has been out of touch with its API server for more than %s, and admits nothing new (--max-staleness)", s.MaxStaleness)
		}
	}
	return nil
}
