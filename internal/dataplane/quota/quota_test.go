package quota

import "testing"

func fill(s *Share) (held int64) {
	for s.Take(1) == nil {
		held++
	}
	return held
}

func TestAnOwnerLeavesDescriptorsForOthersAndAllLeaveTheReserve(t *testing.T) {
	all := NewDescriptors(func() int64 { return 1000 })
	first := all.Share("first")
	held := fill(first)
	if held < 700 || all.Share("second").Take(1) != nil {
		t.Fatalf("the first owner got %d, want most of 750 and some left for another", held)
	}
	for range 100 {
		fill(all.Share("further"))
	}
	if used := all.used.Load(); used != 750 {
		t.Errorf("%d are in use, want 750", used)
	}
	first.Release(held)
	if err := first.Take(1); err != nil {
		t.Errorf("after a release: %v", err)
	}
}
