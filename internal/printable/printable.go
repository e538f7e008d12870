// Package printable makes a user's text safe to show in a terminal or a log. It imports nothing of postern.
package printable

import (
	"regexp"
	"strconv"
	"strings"
)

// String escapes every character that could control a terminal or start a new line in a log.
func String(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9._@:/-]+$`)

// ShellWord makes text safe to paste into a shell.
func ShellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(String(text), "'", `'\''`) + "'"
}
