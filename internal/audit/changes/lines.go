package changes

import (
	"context"
	"crypto/sha256"
	"iter"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
)

// maxLineItems is how many bytes of items a line holds, unless one item is larger. Container runtimes split lines at 16 KiB, and not every
// log store joins them again.
const maxLineItems = 8 << 10

// lines packs the items of one baseline or one change into lines. After a failed write it does nothing, and end returns the error.
type lines struct {
	ctx   context.Context
	log   Log
	event string
	at    time.Time

	header format.Line  // of the object that the next items are from
	line   *format.Line // it is written when the next one begins, because only then is More known
	room   int          // the bytes left in line
	count  int          // of all items
	err    error
}

// begin says which object the following items are from.
func (l *lines) begin(header format.Line) {
	header.Event, header.At = l.event, l.at
	l.header, l.room = header, 0
}

// lineFor returns a line with room for an item.
func (l *lines) lineFor(item format.Item) *format.Line {
	size := len(item.Identity())
	if size > l.room {
		l.write(true)
		l.line, l.room = new(l.header), maxLineItems
	}
	l.room -= size
	l.count++
	return l.line
}

func (l *lines) lose(item format.Item) {
	line := l.lineFor(item)
	line.Lost = append(line.Lost, item)
}

func (l *lines) gain(item format.Item) {
	if line := l.lineFor(item); l.event == format.Baseline {
		line.Items = append(line.Items, item)
	} else {
		line.Gained = append(line.Gained, item)
	}
}

// replace writes the difference between two sets of items, which may have repeats. It iterates twice, and keeps only digests.
func (l *lines) replace(was, now iter.Seq[format.Item]) {
	type digest [16]byte
	digestOf := func(item format.Item) digest {
		sum := sha256.Sum256([]byte(item.Identity()))
		return digest(sum[:])
	}
	stated := map[digest]bool{}
	for item := range was {
		stated[digestOf(item)] = true
	}
	kept := map[digest]bool{}
	for item := range now {
		if l.err != nil {
			return
		}
		d := digestOf(item)
		if !stated[d] && !kept[d] {
			l.gain(item)
		}
		kept[d] = true
	}
	for item := range was {
		if l.err != nil {
			return
		}
		if d := digestOf(item); !kept[d] {
			l.lose(item)
			kept[d] = true
		}
	}
}

func (l *lines) write(more bool) {
	if l.line != nil && l.err == nil {
		l.line.More = more && l.event == format.Change
		l.err = l.log.WritePaced(l.ctx, *l.line)
	}
	l.line = nil
}

func (l *lines) end() error {
	l.write(false)
	return l.err
}
