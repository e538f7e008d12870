package access

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/address"
)

func TestEditingACloneLeavesTheOriginalAsItWas(t *testing.T) {
	original := withUsers("alice", "bob").allow("a", "alice: {dial: [web:80]}").allow("c", "alice: {dial: [web:81]}")
	clone := &fixture{Table: original.Clone()}
	clone.allow("a", "alice: {deny: [web:81]}").allow("b", "alice: {dial: [web:82]}").authorize("bob-key")
	clone.Own = []netip.Addr{netip.MustParseAddr("10.2.0.7")}

	for request, before := range map[string]bool{"web:80": true, "web:81": true, "web:82": false} {
		if original.ask("alice", key("alice"), request).Allowed() != before || clone.ask("alice", key("alice"), request).Allowed() == before {
			t.Errorf("%s: want allowed = %t only in the original", request, before)
		}
	}
	expect(t, original.ask("bob", key("bob"), "login"), allowed)
	expect(t, clone.ask("bob", key("bob"), "login"), "not authorized")
}

func TestLongListsOfPatternsGiveTheSameVerdictsAsASearchOfEach(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	patterns := func(count int, hosts ...string) string {
		var list []string
		for range count {
			port := []string{"1", "2", "3", "4", "5", "6", "7", "2-3"}[random.IntN(8)]
			list = append(list, fmt.Sprintf(`"%s:%s"`, hosts[random.IntN(len(hosts))], port))
		}
		return strings.Join(list, ", ")
	}
	hosts := []string{"web", "postgres", "dual", "localhost", "*.staging.svc", "10.2.0.7", "10.1.0.0/16", "127.0.0.1", "0.0.0.0"}
	interfaces := []string{"", "localhost", "127.0.0.1", "[::1]", "0.0.0.0", "10.9.0.1", "10.9.0.0/16"}
	granted := 0
	for range 30 {
		text := fmt.Sprintf("alice: {dial: [%s], listen: [%s], deny: [%s]}", patterns(40, hosts...), patterns(20, interfaces...),
			patterns(17, hosts...))
		indexed, searched := withUsers("alice").allow("grant", text), withUsers("alice").allow("grant", text)
		entry := searched.entries.get(Subject{Name: "alice"})[0].value
		if entry.dialIndex == nil || entry.listenIndex == nil || entry.denyIndex == nil {
			t.Fatalf("the lists are not indexed: %q", searched.problems)
		}
		entry.dialIndex, entry.listenIndex, entry.denyIndex = nil, nil, nil
		for _, host := range []string{"web", "dual", "db-alias", "a.b.staging.svc", "10.2.0.7", "localhost", "listen ", "listen localhost",
			"listen 10.9.0.1"} {
			for port := range 8 {
				request := fmt.Sprint(host, ":", port+1)
				got, want := indexed.ask("alice", key("alice"), request), searched.ask("alice", key("alice"), request)
				if !reflect.DeepEqual(got, want) {
					t.Fatalf("%s under %s:\ngot  %+v\nwant %+v", request, text, got, want)
				}
				if got.Allowed() {
					granted++
				}
			}
		}
	}
	if granted < 100 {
		t.Errorf("only %d requests were allowed: the lists exercise too little", granted)
	}
}

func TestAnAbsoluteNameIsLookedUpAsOne(t *testing.T) {
	login, _ := NewLogin("alice", key("alice"), office)
	for _, c := range []struct{ grants, asked, lookup string }{
		{"vault.corp.:443", "vault.corp:443", "vault.corp."},
		{`"*.corp.:443"`, "vault.corp:443", "vault.corp."},
		{"vault.corp:443", "vault.corp.:443", "vault.corp."},
		{"vault.corp:443", "vault.corp:443", "vault.corp"},
		{"vault.corp.:443, vault.corp:443", "vault.corp:443", "vault.corp"},
		{"10.0.0.0/8:443", "vault.corp.:443", "vault.corp."},
	} {
		target, _ := address.Parse(c.asked)
		f := withUsers("alice").allow("grant", "alice: {dial: ["+c.grants+"]}")
		if got := f.Decide(Request{Login: login, Action: Dial, Target: target}, noon); !got.Unresolved() || got.Lookup != c.lookup {
			t.Errorf("%+v: got %+v", c, got)
		}
	}

	f := withUsers("alice").allow("grant", "alice: {dial: [vault.corp.:443]}")
	request := Request{Login: login, Action: Dial, Target: address.Address{Host: "vault.corp", Port: 443}, Resolved: []netip.Addr{office}}
	for _, request.LookedUp = range []string{"vault.corp.", "vault.corp"} {
		if got := f.Decide(request, noon); got.Allowed() != strings.HasSuffix(request.LookedUp, ".") {
			t.Errorf("addresses of %s: got %+v", request.LookedUp, got)
		}
	}
}

func TestAnEditTouchesExactlyTheSubjectsThatItChanges(t *testing.T) {
	const bob = "\nbob: {dial: [web:80], when: facts.x.ok}"
	entries := []string{
		"{}", "{dial: [web:80]}", "{dial: [web:81]}", "{listen: [':80']}", "{deny: [web:80]}", "{locked: true}", "{deny: [no-port]}",
		"{dial: [web:80], expires: 2030-01-01T00:00Z}", "{dial: [web:80], not_before: 2030-01-01T00:00Z}", `{dial: [web:80], when: "false"}`,
		`{services: {namespace: db, selector: "*"}}`, `{services: {namespace: db, selector: "*", ports: 80}}`,
		"{dial: [web:80], approval: {by: group:a}}", "{dial: [web:80], approval: {by: group:b}}",
		"{dial: [web:80], approval: {by: group:a, max: 2h}}", "{dial: [web:80], approval: {by: group:a, count: 2}}",
	}
	// A field that decidesLike overlooks would be an edit that never takes effect.
	if fields := reflect.TypeFor[Entry]().NumField(); fields != 19 {
		t.Errorf("Entry has %d fields: compare a new one in decidesLike, and give it a case here", fields)
	}
	for _, was := range entries {
		for _, now := range entries {
			f := withUsers().allow("grants", "alice: "+was+bob)
			parsed, _ := ParseAllows(document("grants", AllowsKey, "# a comment"+bob+"\nalice: "+now), AllowsOptions{})
			touched := map[string]bool{}
			f.SetAllows("grants", parsed, func(user string) { touched[user] = true })
			if touched["alice"] != (was != now) || touched["bob"] {
				t.Errorf("from %s to %s, it touches %v", was, now, touched)
			}
			if f.SetFacts("facts-x", nil, func(user string) { touched[user] = true }); !touched["bob"] {
				t.Fatal("an unchanged entry no longer follows its facts")
			}
		}
	}
}
