package issuer

import (
	"encoding/json"
	"strings"
	"testing"
)

func FuzzIssuer(f *testing.F) {
	f.Add(uint8(0), "https://a.example/b", `{"email": "a@b", "email_verified": true, "groups": ["a"]}`)
	f.Add(uint8(3), `claims.groups.exists(g, g == "a")`, `{"groups": null}`)
	f.Add(uint8(10), "a=b&c=%zz", `null`)
	f.Fuzz(func(t *testing.T, key uint8, text, claims string) {
		i, problems := parse(map[string]string{GroupsKey: "claims.groups", dataKeys[int(key)%len(dataKeys)]: text})
		if i.Invalid {
			return
		}
		if !strings.HasPrefix(i.URL, "https://") || i.Session <= 0 {
			t.Errorf("%+v is valid: %s", i, problems)
		}
		_, _ = i.Identify(json.RawMessage(claims)) // it must not panic
	})
}
