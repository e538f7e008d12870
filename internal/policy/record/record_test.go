package record

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

func newKey(t *testing.T, fill string) *Key {
	t.Helper()
	key, err := NewKey([]byte(strings.Repeat(fill, 32)))
	if err != nil {
		t.Fatal(err)
	}
	return key
}

var sample = Record{
	Deadline: time.Date(2027, 1, 15, 12, 0, 0, 0, time.UTC),
	SignIn:   &access.SignIn{Issuer: "corp", User: "ann", Key: "SHA256:abc", Claims: json.RawMessage(`{"sub":"1"}`)},
}

func TestASealCoversThePayloadTheNameAndTheUID(t *testing.T) {
	key := newKey(t, "a")
	sealed := key.Seal("name", "uid", sample)
	if opened, err := key.Open(sealed); err != nil || opened.SignIn.User != "ann" {
		t.Fatalf("got %v, %v", opened, err)
	}
	for what, change := range map[string]func(*Sealed){
		"edited":      func(s *Sealed) { s.Payload = strings.Replace(s.Payload, "2027", "2028", 1) },
		"copied":      func(s *Sealed) { s.Name = "other" },
		"made again":  func(s *Sealed) { s.UID = "other" },
		"shifted":     func(s *Sealed) { s.Name, s.UID = "nameu", "id" },
		"another key": func(s *Sealed) { *s = newKey(t, "b").Seal("name", "uid", sample) },
	} {
		changed := sealed
		change(&changed)
		if _, err := key.Open(changed); !errors.Is(err, ErrBadSeal) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func TestARefreshTokenOpensOnlyInItsOwnRecord(t *testing.T) {
	key := newKey(t, "a")
	encrypted := key.Encrypt("name", "the token")
	if token, err := key.Decrypt("name", encrypted); token != "the token" || bytes.Contains(encrypted, []byte("token")) {
		t.Errorf("got %q, %v, from %q", token, err, encrypted)
	}
	if _, err := key.Decrypt("other", encrypted); err == nil {
		t.Error("it opens in another record")
	}
}

func TestARecordOfVersion1Opens(t *testing.T) {
	name := SignInName("postern", "SHA256:abc")
	r, err := newKey(t, "a").Open(Sealed{
		Name: name, UID: "uid", Seal: "26442284b895f930f87ea03a9cc3d931114d9c863e976b474c2331b7d129ffbb",
		Payload: `{"version":1,"deadline":"2027-01-15T12:00:00Z","signIn":{"issuer":"corp","binding":"b","subject":"1","key":"SHA256:abc",` +
			`"user":"ann","claims":{"sub":"1"},"since":"2027-01-15T00:00:00Z","ends":"2027-01-15T12:00:00Z","lapses":"2027-01-15T01:00:00Z"},` +
			`"groups":["dev"],"refresh":{"token":"7WLS9H85cfxPrJlLVXbL3Wj8Rrf9abTmAuijRhViq2n9ag==","attempted":"2027-01-15T00:00:00Z"}}`,
	})
	if err != nil {
		t.Fatal(err)
	}
	token, err := newKey(t, "a").Decrypt(name, r.Refresh.Token)
	if got := fmt.Sprint(r.SignIn.Binding, r.SignIn.Subject, r.SignIn.Lapses.Hour(), r.Groups, token, err); got != "b11 [dev]secret<nil>" {
		t.Errorf("got %s", got)
	}
}

func TestAPayloadOfAnotherShapeIsRefused(t *testing.T) {
	for _, payload := range []string{``, `{}`, `{"version":1}`, `{"version":1,"mark":{},"signIn":{}}`, `{"mark":{}}`} {
		if _, err := Decode(payload); err == nil {
			t.Errorf("%s is accepted", payload)
		}
	}
	if _, err := Decode(`{"version":2,"deadline":7}`); !errors.Is(err, ErrLaterVersion) {
		t.Errorf("got %v", err)
	}
}
