package logfile

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
)

// A client chooses some of the text in both logs, and could make it look like an audit line. So a line is looked for only where a log
// store puts whole lines: never inside an audit line, in a line of the diagnostic log, or in a string under any other key than these.
var lineKeys = map[string]bool{
	"log": true, "message": true, "line": true, "body": true, "content": true, "text": true, "textpayload": true, "raw": true,
	"rawstring": true, "logmessage": true, "logentry": true, "original": true, "values": true, "stringvalue": true, "event": true,
}

// diagnostic matches the level of a line of the diagnostic log, whose fields follow as a JSON object.
var diagnostic = regexp.MustCompile(`\s(debug|info|warn|error)\t`)

// maxDepth bounds the wrappers around a line, because each is decoded anew.
const maxDepth = 10

// A searcher looks for audit lines in one record.
type searcher struct {
	accept  Accept
	found   int
	damaged bool
}

// line searches a line of text, which may have a prefix.
func (s *searcher) line(text []byte, depth int) {
	start := objectStart(text)
	if start < 0 || depth > maxDepth || bytes.IndexByte(text[:start], '\t') >= 0 && diagnostic.Match(text[:start]) {
		return
	}
	prefix, object := text[:start], bytes.TrimSpace(text[start:])
	switch {
	case !bytes.Contains(object, []byte("event")):
		s.damaged = s.damaged || startsAuditLine(object) && !json.Valid(object)
	case bytes.HasPrefix(object, []byte(`{""`)):
		s.cells(text, depth)
	case bytes.HasSuffix(bytes.TrimSpace(prefix), []byte("[")) && s.value(text[bytes.LastIndexByte(prefix, '['):], false, depth):
	case s.value(object, false, depth):
	default:
		s.sequence(object, depth)
	}
}

// objectStart returns the index of the first brace that a key follows, or -1. Labels such as {app="postern"} may come before it.
func objectStart(text []byte) int {
	for at := 0; ; at++ {
		brace := bytes.IndexByte(text[at:], '{')
		if brace < 0 {
			return -1
		}
		at += brace
		if bytes.HasPrefix(bytes.TrimLeft(text[at+1:], " "), []byte(`"`)) {
			return at
		}
	}
}

// startsAuditLine reports whether text has the start that the gateway writes, as it is or in a string.
func startsAuditLine(text []byte) bool {
	return bytes.HasPrefix(text, []byte(`{"time":`)) || bytes.Contains(text, []byte(`{\"time\":`))
}

// sequence searches objects that have text after them: a comma, a further column, or the next line of a file that was joined to another.
func (s *searcher) sequence(text []byte, depth int) {
	for bytes.HasPrefix(text, []byte("{")) {
		var object json.RawMessage
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.Decode(&object) != nil {
			s.damaged = s.damaged || startsAuditLine(text) || bytes.Contains(text, []byte(`"event"`))
			return
		}
		s.value(object, false, depth)
		text = bytes.TrimLeft(text[decoder.InputOffset():], ", \t\r\n\ufeff")
	}
}

// cells searches a row of CSV.
func (s *searcher) cells(row []byte, depth int) {
	reader := csv.NewReader(bytes.NewReader(row))
	cells, err := reader.Read()
	s.damaged = s.damaged || err != nil
	for _, cell := range cells {
		s.line([]byte(cell), depth+1)
	}
}

// value searches a JSON value, whose strings are lines if holdsLines is set. It returns false if the text is not one JSON value.
func (s *searcher) value(text []byte, holdsLines bool, depth int) bool {
	if depth > maxDepth {
		return true
	}
	switch text[0] {
	case '{':
		return s.object(text, depth)
	case '[':
		var items []json.RawMessage
		if json.Unmarshal(text, &items) != nil {
			return false
		}
		for _, item := range items {
			s.value(item, holdsLines, depth+1)
		}
	case '"':
		if holdsLines {
			s.line(unquote(text), depth+1)
		}
	}
	return true
}

// unquote returns nothing if text is not a string. Go's syntax is faster to read, and has all the usual escapes of JSON.
func unquote(text []byte) []byte {
	line, err := strconv.Unquote(string(text))
	if err != nil {
		_ = json.Unmarshal(text, &line) // it leaves line empty
	}
	return []byte(line)
}

func (s *searcher) object(text []byte, depth int) bool {
	if bytes.Contains(text, []byte(`"event"`)) && s.accept(text) {
		s.found++
		return true
	}
	fields := map[string]json.RawMessage{}
	isFlat := FlatFields(text, func(key, value []byte) bool {
		fields[string(key)] = value
		return true
	})
	if !isFlat && json.Unmarshal(text, &fields) != nil {
		return false
	}
	if fields["level"] != nil && fields["ts"] != nil && fields["msg"] != nil { // the diagnostic log, as JSON
		return true
	}
	for key, field := range fields {
		if bytes.Contains(field, []byte("event")) || startsAuditLine(field) {
			s.value(field, lineKeys[strings.ToLower(keyMarks.Replace(key))], depth+1)
		}
	}
	return true
}

var keyMarks = strings.NewReplacer("@", "", "_", "")
