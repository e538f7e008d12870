package logfile

import (
	"bytes"
	"encoding/json"
)

// FlatFields passes each key and raw value of a JSON object that has no spaces, and only strings and numbers as values. Nearly all lines
// are such objects, and this takes a fraction of encoding/json's time: BenchmarkAudit measures it. It checks only where a string ends.
// It returns false for any other text, or if use does.
func FlatFields(object []byte, use func(key, value []byte) bool) bool {
	for rest, opener := object, byte('{'); len(rest) > 0 && rest[0] == opener; opener = ',' {
		key, after := cutString(rest[1:])
		if key == nil || !bytes.HasPrefix(after, []byte(":")) {
			return false
		}
		var value []byte
		if value, rest = cutString(after[1:]); value == nil {
			value, rest = cutNumber(after[1:])
		}
		if value == nil || !use(key[1:len(key)-1], value) {
			return false
		}
		if string(rest) == "}" {
			return true
		}
	}
	return false
}

// cutString returns the quoted string that text starts with, or nil.
func cutString(text []byte) (quoted, rest []byte) {
	if len(text) == 0 || text[0] != '"' {
		return nil, text
	}
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[:i+1], text[i+1:]
		}
	}
	return nil, text
}

func cutNumber(text []byte) (number, rest []byte) {
	rest = bytes.TrimLeft(text, "0123456789.")
	if number = text[:len(text)-len(rest)]; !json.Valid(number) {
		return nil, text
	}
	return number, rest
}
