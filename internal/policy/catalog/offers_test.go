package catalog

import (
	"strings"
	"testing"
)

func TestAnOfferHasTheCaveatsOfAGrantAndHidesNone(t *testing.T) {
	const offer, unknown = "approval: {by: [dana]}, ", `when: 'source.ip == "10.0.0.1"', `
	for _, c := range []struct {
		options string
		entries []string
		// mayAsk is "", "certain", or part of what the offer depends on. depends is part of what having it depends on.
		mayAsk, depends string
	}{
		{"", []string{offer + "dial: [db:1]"}, "certain", ""},
		{"", []string{offer + "dial: [db:2]"}, "", ""},
		{"", []string{offer + "dial: [db:1]", "dial: [db:1]"}, "", ""},
		{"", []string{offer + "dial: [db:1]", "deny: [db:1]"}, "", ""},
		{"", []string{offer + "dial: [db:1], locked: true"}, "", ""},
		{"", []string{offer + "dial: [db:1], expires: 2020-01-01T00:00:00Z"}, "", ""},
		{`permitopen="web:1"`, []string{offer + "dial: [db:1]"}, "", ""},
		{"", []string{offer + "dial: [10.0.0.0/8:1]"}, "resolves into 10.0.0.0/8:1", ""},
		{"", []string{offer + unknown + "dial: [db:1]"}, "--from", ""},
		{"", []string{offer + "dial: [10.0.0.0/8:1]", offer + "dial: [db:1]"}, "certain", ""},
		{"", []string{offer + "dial: [db:1]", unknown + "dial: [db:1]"}, "certain", "--from"},
		{"", []string{offer + "dial: [db:1]", "dial: [10.0.0.0/8:1]"}, "certain", "resolves into"},
		{`cert-authority,principals="dev"`, []string{offer + "dial: [db:1]"}, "it needs dev", ""},
	} {
		answer := withAlice(c.options, c.entries...).WithOffer(question(t, "db:1"), (*Catalog).Ask)
		mayAsk := ""
		if o := answer.MayAsk; o != nil && o.Certain {
			mayAsk = "certain"
		} else if o != nil {
			mayAsk = strings.Join(o.Depends, "; ")
		}
		matches := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
		if !matches(mayAsk, c.mayAsk) || !matches(strings.Join(answer.Depends, "; "), c.depends) {
			t.Errorf("%s %q: got %+v, with the offer %q", c.options, c.entries, answer, mayAsk)
		}
	}
}
