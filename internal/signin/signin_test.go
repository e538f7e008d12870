package signin

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/record"
)

func claimsOf(t *testing.T, text string) (claims issuer.Claims) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &claims); err != nil {
		t.Fatal(err)
	}
	return claims
}

func TestAnAddressIsVerifiedOnlyByItsOwnSource(t *testing.T) {
	for _, c := range []struct{ signed, info, want string }{
		{`{"email":"a"}`, `{"email":"a","email_verified":true}`, `{"email":"a","email_verified":true}`},
		{`{"email":"a"}`, `{"email":"b","email_verified":true}`, `{"email":"a"}`},
		{`{"email_verified":true}`, `{"email":"b"}`, `{"email":"b"}`},
		{`{"email":"a","email_verified":false}`, `{"email":"a","email_verified":true}`, `{"email":"a","email_verified":false}`},
		{`{"nonce":"n","groups":["a"]}`, `{"groups":["b"],"roles":["c"]}`, `{"groups":["a"],"roles":["c"]}`},
	} {
		if got, err := combineClaims(claimsOf(t, c.signed), claimsOf(t, c.info)); string(got) != c.want {
			t.Errorf("%s and %s: got %s, %v", c.signed, c.info, got, err)
		}
	}
}

func TestStoredClaimsAreSplitByTheirSource(t *testing.T) {
	signed, info := storedClaims(record.Record{
		SignIn:  &access.SignIn{Claims: json.RawMessage(`{"hd":"corp","groups":["a"]}`)},
		Refresh: record.Refresh{FromUserinfo: []string{"groups", "nonce"}},
	})
	if len(signed) != 1 || signed["hd"] == nil || len(info) != 1 || info["groups"] == nil {
		t.Errorf("got %s and %s", signed, info)
	}
}

func TestRefreshesAreSpreadOverThePeriodAndNeverOverlap(t *testing.T) {
	const count, steps = 3000, 10
	s, refreshing := &Service{conf: Config{Refresh: 5 * time.Minute}}, &issuer.Issuer{Refresh: true}
	start := time.Date(2027, 1, 15, 12, 0, 7, 0, time.UTC)
	var dueAt [steps + 1]int
	for i := range count {
		held := &records.Held{Name: record.SignInName("postern", fmt.Sprint(i)), Record: &record.Record{}}
		held.Record.Refresh.Attempted = start
		step := 0
		for step < steps && !s.refreshIsDue(refreshing, held, start.Add(time.Duration(step+1)*s.conf.Refresh/steps)) {
			step++
		}
		dueAt[step]++
		held.Record.Refresh.Running = true
		if s.refreshIsDue(refreshing, held, start.Add(abandonedAfter-time.Second)) {
			t.Fatal("a refresh is due while another is running")
		}
	}
	if dueAt[steps] > 0 || slices.Min(dueAt[:steps]) < count/steps*3/4 || slices.Max(dueAt[:steps]) > count/steps*5/4 {
		t.Errorf("sign-ins of one moment are due like this: %v", dueAt)
	}
}
