package history

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/postern-dev/postern/internal/audit/format"
)

// FuzzDecode checks that the fast path gives what encoding/json gives.
func FuzzDecode(f *testing.F) {
	g := start("a", 0, key("ann"))
	g.open(1, dial("ann", db))(2)
	for _, line := range append(g.lines,
		`{"service":"a","address":"b","reason":"c","issuer":"d","approval":"e","ca":"f","certID":"g","certSerial":"h","source":"i"}`,
		`{"user":"a\"b\u00e9"}`, "{\"user\":\"\xff\"}", `{"User":"a"}`, `{"id":01}`, `{"id":1.5}`, `{"id":"1"}`, `{"user":1}`, `{"id":1,}`,
		`{"id":1}}`, `{"seconds":1e3}`, `{"time":1}`, `{"bytesReceived":2}`,
	) {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, object []byte) {
		var got, want format.Line
		err, wantErr := decode(object, &got), json.Unmarshal(object, &want)
		if (err == nil) != (wantErr == nil) || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v and %v, want %+v and %v", got, err, want, wantErr)
		}
	})
}
