package access

import (
	"slices"
	"testing"
)

func TestAUserMayBeNamedByAnEmailAddress(t *testing.T) {
	for text, valid := range map[string]bool{
		"jo+ops@example.com": true, "o'neil@example.com": true, "d'o'b+c++@example.com": true, "group:dba@example.com": true,
		"'alice'": false, "alice'": false, "+alice": false, "a b": false, "a;b": false, "": false, "group:o'neil": false, "group:a+b": false,
	} {
		if _, err := ParseSubject(text); (err == nil) != valid {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestNamesAreFoundWholeAndWithoutTheirQuotes(t *testing.T) {
	got := nameInText.FindAllString(`'alice': "o'neil@example.com", [jo+ops] +bob`, -1)
	if want := []string{"alice", "o'neil@example.com", "jo+ops", "bob"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}
