package sessions

import (
	"strings"
	"testing"
)

func TestTheListShowsWhatIsOpenOldestFirstAndAsText(t *testing.T) {
	l := NewList()
	l.Add(Login, Subject{User: "alice\x1b[2J"})
	l.Remove(l.Add(Listener, Subject{}))
	stream := l.Add(Stream, Subject{Target: strings.Repeat("a", 5000)})
	stream.Sent(3)
	stream.Received(4)
	open := l.Open()
	if len(open) != 2 || open[0].Type != Login || open[1].ID != stream.ID || open[1].Traffic != (Traffic{3, 4}) {
		t.Fatalf("got %+v", open)
	}
	if strings.Contains(open[0].User, "\x1b") || len(open[1].Target) != 1024 {
		t.Errorf("got the user %q and a target of %d bytes", open[0].User, len(open[1].Target))
	}
}

func TestTheListIsIdleOnceItsLastStreamEnds(t *testing.T) {
	l := NewList()
	l.Add(Login, Subject{})
	first, second := l.Add(Stream, Subject{}), l.Add(Stream, Subject{})
	_, idle := l.Streams()
	for left, stream := range []*Session{second, first} {
		select {
		case <-idle:
			t.Fatalf("idle with %d streams", 2-left)
		default:
		}
		l.Remove(stream)
	}
	<-idle
	if count, _ := l.Streams(); count != 0 || !l.LastStream().Equal(second.Since) {
		t.Errorf("got %d streams, the last at %s", count, l.LastStream())
	}
}
