package logfile

import (
	"slices"
	"strings"
	"testing"
)

// FuzzRead checks that no text hides the line after it, and that no text in a line's field adds a line.
func FuzzRead(f *testing.F) {
	for _, wrap := range wrappers {
		f.Add(wrap(opened))
		f.Add(wrap(opened)[:40])
	}
	f.Fuzz(func(t *testing.T, text string) {
		found, tally := find(t, "\n"+text+"\n"+closed)
		if !slices.Contains(found, "close ann") || tally.Found != len(found) || tally.Lines != strings.Count(text, "\n")+3 {
			t.Errorf("after the text: found %q, %+v", found, tally)
		}
		line := closed[:len(closed)-1] + `,"target":` + quote(text) + `}`
		for name, wrap := range wrappers {
			if found, _ := find(t, wrap(line)); !slices.Equal(found, []string{"close ann"}) {
				t.Errorf("in a field, %s: found %q", name, found)
			}
		}
	})
}
