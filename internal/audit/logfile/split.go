package logfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"time"
)

// MaxLine is the length of the longest line that is read.
const MaxLine = 16 << 20

// A record is a line of the input, or several lines that belong together.
type record struct {
	number  int // of its first line
	text    []byte
	tooLong bool
}

func (r *record) extend(text []byte) {
	if r.tooLong = r.tooLong || len(r.text)+len(text) > MaxLine; r.tooLong {
		r.text = nil
	} else {
		r.text = append(r.text, text...)
	}
}

// A splitter cuts text into records.
type splitter struct {
	in     *bufio.Reader
	number int   // of the last line that was read
	err    error // io.EOF at the end

	ready []record
	size  int // of ready

	// partial holds the parts of a line that a container runtime has split, for standard output and standard error.
	partial [2]record
	// indented holds an object that is spread over several lines. Its braces have margin bytes before them.
	indented record
	margin   int
}

func newSplitter(text io.Reader) *splitter { return &splitter{in: bufio.NewReaderSize(text, 64<<10)} }

// batch returns the next records. After the last ones, s.err is set.
func (s *splitter) batch() []record {
	const batchBytes, batchRecords = 128 << 10, 512
	s.ready, s.size = make([]record, 0, batchRecords), 0
	for s.err == nil && s.size < batchBytes && len(s.ready) < batchRecords {
		if line := s.readLine(); line.tooLong {
			s.finish(&line)
		} else if !s.joinParts(line) && !s.joinIndented(line) {
			s.finish(&line)
		}
	}
	if s.err != nil {
		s.finish(&s.partial[0])
		s.finish(&s.partial[1])
		s.finish(&s.indented)
	}
	return s.ready
}

// finish moves a record to the batch.
func (s *splitter) finish(r *record) {
	if len(r.text) > 0 || r.tooLong {
		s.ready, s.size = append(s.ready, *r), s.size+len(r.text)
	}
	*r = record{}
}

func (s *splitter) readLine() record {
	line := record{number: s.number + 1}
	for s.err = bufio.ErrBufferFull; errors.Is(s.err, bufio.ErrBufferFull); {
		var part []byte
		part, s.err = s.in.ReadSlice('\n')
		line.extend(part)
	}
	if len(line.text) > 0 || line.tooLong {
		s.number++
	}
	line.text = bytes.TrimRight(line.text, "\r\n")
	return line
}

// joinParts takes a line in the format of a node's log files: "TIME STREAM TAG TEXT", where the tag P marks a part and F the last one.
func (s *splitter) joinParts(line record) bool {
	stamp, rest, _ := bytes.Cut(line.text[:min(len(line.text), len(time.RFC3339Nano+" stdout P "))], []byte(" "))
	const tagged = len("stdout P ")
	if len(rest) < tagged-1 || bytes.ContainsRune(stamp, '{') {
		return false
	}
	stream, tag := string(rest[:len("stdout ")]), rest[len("stdout ")]
	if stream != "stdout " && stream != "stderr " || tag != 'P' && tag != 'F' {
		return false
	}
	whole := &s.partial[0]
	if stream == "stderr " {
		whole = &s.partial[1]
	}
	if whole.number == 0 {
		whole.number = line.number
	}
	whole.extend(line.text[min(len(line.text), len(stamp)+1+tagged):])
	if tag == 'F' {
		s.finish(whole)
	}
	return true
}

// joinIndented takes a line of an object that jq or a log store has indented.
func (s *splitter) joinIndented(line record) bool {
	text := bytes.TrimLeft(line.text, " \t")
	margin := len(line.text) - len(text)
	if s.indented.number != 0 {
		closes := margin == s.margin && bytes.HasPrefix(text, []byte("}"))
		inside := margin > s.margin || len(text) == 0
		if inside || closes {
			s.indented.extend(text)
		}
		if !inside {
			s.finish(&s.indented)
		}
		if inside || closes {
			return true
		}
	}
	if string(bytes.TrimSpace(text)) != "{" {
		return false
	}
	s.indented, s.margin = record{number: line.number, text: text}, margin
	return true
}
