package latest

import "sync"

// A Signal is a Loop that wakes any number of waiters. The zero Signal is ready for use.
type Signal struct {
	mu   sync.Mutex
	next chan struct{}
}

// Kick implements Loop.
func (s *Signal) Kick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next != nil {
		close(s.next)
		s.next = nil
	}
}

// Next returns a channel that the next Kick closes. Get it before reading what may change.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = make(chan struct{})
	}
	return s.next
}
