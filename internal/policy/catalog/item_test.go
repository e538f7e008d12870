package catalog

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAPanicInAParserMakesTheConfigMapInvalidAndKeepsItsRestrictions(t *testing.T) {
	const revoked = "SHA256:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU"
	doc := configmap.Document{Name: "odd", Values: []configmap.Value{
		{Key: "allows", Text: "alice: {dial: [web:80], deny: [db:5432]}"},
		{Key: "groups", Text: "temp"}, {Key: "revoked_keys", Text: revoked}, {Key: "user", Text: "bob"},
	}}
	items := map[configmap.Kind]Item{}
	for _, kind := range configmap.Kinds {
		items[kind] = parseSafely(kind, doc, func(item *Item, doc configmap.Document) {
			Parser{}.parse(item, doc)
			panic("index out of range")
		})
		if found := items[kind].Problems; len(found) != 1 || found[0].Warning || !strings.Contains(found[0].String(), "odd: the parser failed") {
			t.Errorf("%s: got the problems %v", kind, found)
		}
	}

	locksAlice := false
	for _, entry := range items[configmap.Allows].Entries {
		locksAlice = locksAlice || entry.Locked && entry.Subject == access.Subject{Name: "alice"}
		if entry.Dial != nil {
			t.Errorf("%s keeps a grant", entry.Subject)
		}
	}
	if !locksAlice {
		t.Error("alice is free of her deny")
	}
	keys := items[configmap.Authorized].Authorized
	if len(keys.Locked) != 1 || keys.Locked[0].User != "bob" || len(keys.Revoked) != 1 || keys.Revoked[0] != revoked {
		t.Errorf("got %+v, want bob locked and the key revoked", keys)
	}
}
