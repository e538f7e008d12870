// Package spelling finds the word that an author probably meant. It imports nothing of postern.
package spelling

import (
	"slices"
	"strings"
)

// Suggest tells the author of an unknown word what to write instead.
func Suggest(word string, known []string) string {
	if meant := Nearest(word, known); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "use one of: " + strings.Join(known, ", ")
}

// Nearest returns the known word that word is probably a typo of, or "".
func Nearest(word string, known []string) string {
	const (
		maxEdits    = 2
		longestTypo = 64
	)
	if len(word) > longestTypo {
		return ""
	}
	best, fewest := "", maxEdits+1
	for _, candidate := range known {
		if n := edits(strings.ToLower(word), strings.ToLower(candidate)); n < fewest {
			best, fewest = candidate, n
		}
	}
	return best
}

// Misspelt is a stricter Nearest, for a guess that changes behaviour. Many short words are two edits apart, such as env and deny, so
// a short word at that distance matches only if it has the same letters.
func Misspelt(word string, known []string) string {
	const longWord = 6
	meant, word := Nearest(word, known), strings.ToLower(word)
	sameLetters := slices.Equal(slices.Sorted(strings.SplitSeq(word, "")), slices.Sorted(strings.SplitSeq(meant, "")))
	if len(meant) >= longWord || sameLetters || edits(word, meant) <= 1 {
		return meant
	}
	return ""
}

// edits is the Levenshtein distance.
func edits(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
