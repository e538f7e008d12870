package live

// Together makes one change of all that edit has SetAllows, SetAuthorized and SetFacts
// do. It is for a source that sees all kinds at one moment, and so needs no hold.
func (s *State) Together(edit func()) {
	s.together.Lock()
	defer s.together.Unlock()
	s.mu.Lock()
	s.gathering = s.isSynced // until then nothing is admitted, and nothing may lag behind the sync
	s.mu.Unlock()
	edit()
	s.change(func(causes causes) {
		for _, gathered := range s.gathered {
			gathered(causes)
		}
		s.gathering, s.gathered = false, nil
	})
}

// Settle returns once no edit made so far is waiting for Together.
func (s *State) Settle() { s.Together(func() {}) }

// changeAccess is change, or a part of the one that Together is gathering.
func (s *State) changeAccess(edit func(causes)) {
	s.change(func(causes causes) {
		if s.gathering {
			s.gathered = append(s.gathered, edit)
		} else {
			edit(causes)
		}
	})
}
