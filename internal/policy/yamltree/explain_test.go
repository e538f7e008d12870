package yamltree

import "testing"

func TestASyntaxErrorIsOnItsLine(t *testing.T) {
	for text, want := range map[string]int{
		"a: b: c\n":                       1,
		"a: 1\nb: c: d\n":                 2,
		"a: 1\nb: [c\nd: 1\n":             2,
		"a: 1\nb: 2\nc: {d: 1\n":          3,
		"a: 1\nb: \"c\n":                  2,
		"a: 1\nb: 2\n- c\n":               3,
		"a: 1\nb: [{\n\n":                 2,
		"a: [1]]\n":                       1,
		"a: 1\nb: 2\nc: \x01\n":           0, // the library does not tell
		"a: 1\nb: 2\nc: *nothing\nd: 1\n": 0,
	} {
		if _, err := Parse(text); err == nil || err.Line != want {
			t.Errorf("%q: got %v, want an error on line %d", text, err, want)
		}
	}
}
