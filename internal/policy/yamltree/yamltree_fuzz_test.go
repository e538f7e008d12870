package yamltree

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func FuzzATreeIsBoundedAndGivesValidJSON(f *testing.F) {
	limits := configmap.Limits{Values: 50} // within the reach of a short input
	for _, seed := range []string{
		"a: [no, 007, 1.5, True, ~]", "a: &x {b: c}\nd: *x", "&a [*a]", "a: ! x\n---\nb: !t y", "a: 1\na: 2", "? [a]\n: b",
		"\ufeffa: |\r\n  b\r\n", "a:\n\tb",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		documents, err := ParseWithin(text, limits)
		if err != nil && (documents != nil || err.Cause == "") {
			t.Fatalf("the error %q comes with %d documents", err, len(documents))
		}
		nodes := 0
		for _, document := range documents {
			for range document.All() {
				nodes++
			}
			if !json.Valid(document.JSON()) {
				t.Fatalf("not JSON: %s", document.JSON())
			}
		}
		if nodes > limits.Values {
			t.Fatalf("%d nodes", nodes)
		}
	})
}

// Programs write JSON, and what they mean by it is what package json reads.
func FuzzJSONMeansTheSameAsYAML(f *testing.F) {
	for _, seed := range []string{`{"a":"b\/c","d":[1,true,null,"1"]}`, `["\ud83d\ude00", "\u00e9\\"]`, "{\n\t\"a\": -1e3\n}"} {
		f.Add(seed)
	}
	decode := func(text []byte) (value any) {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
		return value
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !json.Valid([]byte(text)) || !utf8.ValidString(text) {
			return
		}
		// A refusal is safe. Another meaning is not.
		if documents, _ := Parse(text); len(documents) > 0 && !reflect.DeepEqual(decode([]byte(text)), decode(documents[0].JSON())) {
			t.Fatalf("%q is read as %q", text, documents[0].JSON())
		}
	})
}
