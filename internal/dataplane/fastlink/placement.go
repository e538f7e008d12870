package fastlink

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

const (
	// A stream is busy once its large writes add up to busyLoad, less loadDecay for each second. It stays busy until that has decayed
	// to nothing. A move takes a round trip, and so does the wait for more than the first window, so the two overlap.
	busyLoad, loadDecay = usualWindow * 3 / 4, 128 << 10
	// A move waits behind the stream's data, which on a slow path may take long.
	moveTimeout = 2 * time.Minute
)

var errMoveUnanswered = errors.New("the other side did not answer when the stream moved to another connection")

// A placement says which connections carry a stream. Each direction is on one connection at a time, which its sender chooses.
// It moves only when all that it has sent has arrived, so its bytes are never spread over connections or reordered.
type placement struct {
	in, out *Conn
	next    *Conn // where out is moving, or nil
	movedAt time.Time
	sending bool // a frame is on its way to out, which no move may overtake

	busy   bool
	load   float64
	loadAt time.Time
}

func (p *placement) decayLoad(now time.Time) {
	p.load, p.loadAt = max(0, p.load-now.Sub(p.loadAt).Seconds()*loadDecay), now
}

// countLoad moves a busy stream to the bulk connection that has the fewest senders.
func (st *Stream) countLoad(bytes int) {
	s := st.session
	st.decayLoad(time.Now())
	st.load = min(busyLoad, st.load+float64(bytes))
	if st.err != nil || !st.busy && st.load < busyLoad {
		return
	}
	st.setBusy(true)
	var best *Conn
	for _, c := range s.bulk {
		if c.usable && !c.closing && (best == nil || c.senders < best.senders) {
			best = c
		}
	}
	if best != nil && st.next == nil && (st.out == s.main || best.senders+1 < st.out.senders) {
		st.startMove(best)
	}
}

// returnIfQuiet frees the bulk connection of a stream that is no longer busy.
func (st *Stream) returnIfQuiet(now time.Time) {
	st.decayLoad(now)
	if st.next != nil && now.Sub(st.movedAt) > moveTimeout {
		st.resetWith(errMoveUnanswered)
		return
	}
	if st.load > 0 || st.sending || st.next != nil {
		return
	}
	st.setBusy(false)
	if main := st.session.main; st.out != main {
		st.startMove(main)
	} else if st.in == main {
		delete(st.session.placed, st)
	}
}

func (st *Stream) setBusy(busy bool) {
	if st.busy == busy {
		return
	}
	st.busy = busy
	if busy {
		st.session.place(st)
		st.session.countBusy(1)
	} else {
		st.session.countBusy(-1)
	}
}

func (st *Stream) startMove(to *Conn) {
	st.next, st.movedAt = to, time.Now()
	st.out.senders--
	to.senders++
	st.post(st.out, kindMove, to.number)
}

// followMove answers the peer's move.
func (st *Stream) followMove(number uint32) {
	s, to := st.session, st.session.main
	if number != to.number {
		i := slices.IndexFunc(s.bulk, func(c *Conn) bool { return !c.closing && c.number == number })
		if i < 0 {
			st.post(s.main, kindStay, 0)
			return
		}
		to = s.bulk[i]
	}
	st.in, to.usedAt = to, time.Now()
	s.place(st)
	st.post(s.main, kindMoved, 0)
}

func (st *Stream) finishMove(moved bool) {
	switch {
	case st.next == nil:
	case moved:
		st.out, st.next.usedAt = st.next, time.Now()
	default:
		st.next.usable = false
		st.next.senders--
		st.out.senders++
	}
	st.next = nil
	st.writable.Broadcast()
}

// survives reports whether a stream can go on without a bulk connection. If it was moving there, it has sent nothing on it. If it has
// sent its end there, the peer resets it unless that has arrived.
func (st *Stream) survives(lost *Conn) bool {
	if st.out == lost && st.finished && st.next == nil {
		st.out = st.session.main
	}
	return st.in != lost && st.out != lost
}

// unplace is for a stream that sends and takes no more frames.
func (st *Stream) unplace() {
	s := st.session
	if _, placed := s.placed[st]; !placed {
		return
	}
	st.setBusy(false)
	cmp.Or(st.next, st.out).senders--
	s.main.senders++
	st.in, st.out, st.next = s.main, s.main, nil
	delete(s.placed, st)
}
