package yamltree

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	errorPrefix = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)
	// The library counts lines from 0 for these errors, and for the others from 1.
	zeroBasedLine = regexp.MustCompile(`did not find expected (',' or|key|'-' indicator|node content|<)|` +
		`found (undefined tag handle|duplicate %|incompatible YAML)`)
	// It gives no line number for these errors, or for any error on the first line.
	withoutLine = regexp.MustCompile(`UTF-|Unicode character$|surrogate|control characters|anchor '`)

	leadingStar  = regexp.MustCompile(`(?m)(?:^|[\[,:-])[ \t]*\*[.:]`)
	leadingTab   = regexp.MustCompile(`(?m)^ *\t`)
	bareIPv6     = regexp.MustCompile(`(?:^|[^"'])\[[0-9a-fA-F:]*:[0-9a-fA-F:]*\]:`)
	fence        = regexp.MustCompile("(?m)^[ \t]*(```|~~~)")
	unusualSpace = regexp.MustCompile(`[\x{a0}\x{2000}-\x{200b}\x{202f}\x{2060}\x{3000}\x{feff}]`)
)

// explain adds to the library's error the likely reason, where there is one.
func explain(err error, text string) *SyntaxError {
	e := &SyntaxError{Cause: "not valid YAML: " + errorPrefix.ReplaceAllString(err.Error(), "")}
	if match := errorPrefix.FindStringSubmatch(err.Error()); match != nil {
		e.Line, _ = strconv.Atoi(match[1])
	}
	if zeroBasedLine.MatchString(e.Cause) || e.Line == 0 && !withoutLine.MatchString(e.Cause) {
		e.Line++
	}
	e.Line = min(e.Line, len(lineBreak.Split(strings.TrimRight(text, " \t\r\n"), -1))) // the library puts the end of input on an extra line
	switch pasted := PasteHint(text); {
	case leadingTab.MatchString(text):
		e.Cause += " (indent with spaces, not tabs)"
	case pasted != "":
		e.Cause += " (" + pasted + ")"
	case leadingStar.MatchString(text):
		e.Cause += ` (put quotes around text that starts with *)`
	case bareIPv6.MatchString(text):
		e.Cause += ` (put quotes around text that starts with [)`
	}
	return e
}

// PasteHint describes a leftover of copying text from a chat or a web page. It returns "" if there is none.
func PasteHint(text string) string {
	if mark := fence.FindStringSubmatch(text); mark != nil {
		return "remove the Markdown fence, the lines with " + mark[1]
	}
	if space := unusualSpace.FindString(text); space != "" {
		return fmt.Sprintf("%U is a non-breaking or invisible space: retype it as a plain one", []rune(space)[0])
	}
	return ""
}
