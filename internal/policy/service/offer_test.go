package service

import (
	"fmt"
	"strings"
	"testing"
)

const validOffer = `{"services":[{"namespace":"db","name":"pg","ports":[{"name":"pg","port":5432}],"headless":true,` +
	`"members":[{"ready":true},{"name":"pg-0"}]}]}`

func TestAnOfferWithAnyFaultIsRefusedWhole(t *testing.T) {
	if offer, err := DecodeOffer([]byte(validOffer)); err != nil || string(offer.Encode()) != validOffer {
		t.Fatalf("got %v and %v", offer, err)
	}
	for _, c := range []struct{ from, to, want string }{
		{`"name":"pg","ports"`, `"name":"pg.other","ports"`, "no valid name"},
		{`"db"`, `"db\n\u001b"`, `"db\n\x1b/pg" has no valid name`},
		{`5432`, `0`, "invalid port"},
		{`5432`, `70000`, "cannot be read"},
		{`5432}`, `5432},{"name":"pg","port":1}`, "invalid port"},
		{`"pg-0"`, `"a.b"`, "invalid pod"},
		{`{"name":"pg-0"}`, `{}`, "invalid pod"},
		{`"headless":true`, `"headless":false`, "too many pods"},
		{`[{"namespace"`, `[{"namespace":"db","name":"pg","ports":[{"port":1}]},{"namespace"`, "listed twice"},
		{`{"services"`, `{"unread":["a b"],"services"`, "calls a namespace"},
		{`{"services"`, strings.Repeat(" ", MaxOfferBytes) + `{"services"`, "larger than"},
	} {
		offer, err := DecodeOffer([]byte(strings.Replace(validOffer, c.from, c.to, 1)))
		if err == nil || !strings.Contains(err.Error(), c.want) || offer.Services != nil {
			t.Errorf("with %.40s: got %v, want %q", c.to, err, c.want)
		}
	}
}

func TestAnOfferPastItsLimitsIsCutShortAndSaysSo(t *testing.T) {
	for _, namespace := range []string{"a", strings.Repeat("a", 63)} {
		var offer Offer
		for i := range MaxOffered + 1 {
			offer.Services = append(offer.Services, Offered{Namespace: namespace, Name: fmt.Sprint("s", i), Ports: []Port{{Number: 80}}})
		}
		got, err := DecodeOffer(offer.Encode())
		if err != nil || got.Omitted == 0 || len(got.Services)+got.Omitted != len(offer.Services) {
			t.Errorf("got %d Services, %d omitted and %v", len(got.Services), got.Omitted, err)
		}
	}
}
