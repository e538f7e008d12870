package routing

import "testing"

func TestTheListOfBackendsIsCutBetweenTwoOfThem(t *testing.T) {
	for size, want := range map[int]string{13: "a/b:80,a/c:80", 12: "a/b:80", 6: "a/b:80", 5: ""} {
		if got := listWithin([]string{"a/b:80", "a/c:80"}, size); got != want {
			t.Errorf("within %d bytes: got %q, want %q", size, got, want)
		}
	}
}
