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

func TestTakeWithTakesBothOrNeither(t *testing.T) {
	share, streams := NewDescriptors(func() int64 { return 100 }).Share("alice"), New("alice", Streams, 1)
	if _, err := share.TakeWith(streams, 1000); err == nil || streams.Used() != 0 {
		t.Errorf("without descriptors: %v, and %d streams", err, streams.Used())
	}
	release, err := share.TakeWith(streams, 2)
	if err != nil {
		t.Fatal(err)
	}
	const want = "alice is at the limit of open streams, which is 1 (--max-streams-per-user)"
	if _, err := share.TakeWith(streams, 2); err == nil || err.Error() != want {
		t.Errorf("past the limit: %v", err)
	}
	release()
	if streams.Used() != 0 || share.held.Load() != 0 {
		t.Errorf("%d streams and %d descriptors are left", streams.Used(), share.held.Load())
	}
}
