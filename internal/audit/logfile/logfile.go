// Package logfile finds the audit log's lines in what kubectl, a container runtime or a log store made of them. It knows how those wrap
// a line, and must not know what a line means.
package logfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"runtime"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Tally counts the lines of an input.
type Tally struct {
	Lines int
	// Found counts the audit lines. One line of the input may hold several.
	Found int
	// Damaged counts the lines that are too long, or that start like an audit line and are not one. FirstDamaged is a line number.
	Damaged, FirstDamaged int
}

func (t *Tally) add(other Tally) {
	if other.Damaged > 0 && (t.Damaged == 0 || other.FirstDamaged < t.FirstDamaged) {
		t.FirstDamaged = other.FirstDamaged
	}
	t.Lines, t.Found, t.Damaged = t.Lines+other.Lines, t.Found+other.Found, t.Damaged+other.Damaged
}

// An Accept is offered a JSON object, and reports whether that is an audit line. It is called from several goroutines, in no order.
type Accept func(object []byte) bool

// Read offers each object of the input that may be an audit line. The input may be compressed with gzip.
func Read(ctx context.Context, input io.Reader, accept Accept) (Tally, error) {
	text, err := decode(input)
	if err != nil {
		return Tally{}, err
	}
	// Decoding JSON takes most of the time. Further workers would only wait for the one reader.
	const maxWorkers = 4
	batches, tallies := make(chan []record), make([]Tally, min(runtime.GOMAXPROCS(0), maxWorkers))
	var workers sync.WaitGroup
	for i := range tallies {
		workers.Go(func() {
			for batch := range batches {
				tallies[i].add(search(batch, accept))
			}
		})
	}
	records := newSplitter(text)
	for records.err == nil && ctx.Err() == nil {
		batches <- records.batch()
	}
	close(batches)
	workers.Wait()

	total := Tally{Lines: records.number}
	for _, tally := range tallies {
		total.add(tally)
	}
	if records.err != nil && records.err != io.EOF { //nolint:errorlint // a reader returns io.EOF itself
		return total, fmt.Errorf("line %d: %w", records.number+1, records.err)
	}
	return total, ctx.Err()
}

// decode undoes gzip, removes a byte order mark, and converts the UTF-16 that it may announce.
func decode(input io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(input)
	start, err := buffered.Peek(2)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader returns io.EOF itself
		return nil, err
	}
	input = buffered
	if bytes.Equal(start, []byte{0x1f, 0x8b}) {
		if input, err = gzip.NewReader(buffered); err != nil {
			return nil, err
		}
	}
	return transform.NewReader(input, unicode.BOMOverride(transform.Nop)), nil
}

func search(batch []record, accept Accept) (tally Tally) {
	for _, r := range batch {
		s := searcher{accept: accept}
		s.line(r.text, 0)
		tally.Found += s.found
		if r.tooLong || s.damaged {
			tally.add(Tally{Damaged: 1, FirstDamaged: r.number})
		}
	}
	return tally
}
