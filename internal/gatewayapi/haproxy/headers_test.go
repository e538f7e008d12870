//go:build unix

package haproxy

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
)

// Lua handles a route that is added after the start. The next start writes rules for it.
func TestHeadersAreEditedAlikeByLuaAndByRules(t *testing.T) {
	const odd = `a|b, "c" %41 %[env(HOME)] $HOME + \; # é` + "\t<<"
	set := func(name, value string) Edit { return Edit{Set, Pair{name, value}} }
	add := func(name, value string) Edit { return Edit{Add, Pair{name, value}} }
	remove := Edit{Remove, Pair{Name: "x-note"}}
	r := newRig(t)
	r.addBackend("notes", func(w http.ResponseWriter, request *http.Request) {
		w.Header()["X-Note"] = []string{"old", "older"}
		fmt.Fprint(w, append(request.Header["X-Note"], request.Header["X-$#'"]...))
	})
	cases := []struct {
		edits  Edits
		want   string // what the backend got, and then the client
		byRule bool
	}{
		{Edits{}, "[old older] [old older]", true},
		{Edits{Request: []Edit{set("x-note", odd)}}, "[" + odd + "] [old older]", true},
		{Edits{Request: []Edit{add("x-note", "1")}, Response: []Edit{remove}}, "[old older 1] []", true},
		{Edits{Request: []Edit{remove}, Response: []Edit{set("x-note", odd), add("x-note", "2")}}, "[] [" + odd + " 2]", true},
		{Edits{Request: []Edit{add("x-note", "1"), set("x-note", "2")}}, "[2] [old older]", false},
		{Edits{Request: []Edit{add("x-note", "1"), add("x-note", "2")}}, "[old older 1 2] [old older]", false},
		{Edits{Request: []Edit{set("x-$#'", "1")}}, "[old older 1] [old older]", false},
		{Edits{Request: []Edit{set("x-note", "")}}, "[] [old older]", false},
		{Edits{Request: []Edit{set("x-note", strings.Repeat("|", 4000))}}, "[" + strings.Repeat("|", 4000) + "] [old older]", false},
	}
	var matches []*Match
	for i, c := range cases {
		matches = append(matches, to(fmt.Sprint("/", i), "notes").with(func(m *Match) { m.Edits = c.edits }))
	}
	check := func(when string, hasRules bool) {
		r.apply(host("", matches...))
		for i, c := range cases {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/%d", r.ports[0], i), nil)
			r.must(err)
			request.Header["X-Note"], request.Close = []string{"old", "older"}, true
			response, err := http.DefaultClient.Do(request)
			r.must(err)
			body, err := io.ReadAll(response.Body)
			r.must(err)
			response.Body.Close()
			if got := fmt.Sprintf("%s %s", body, response.Header["X-Note"]); got != c.want {
				t.Errorf("%s, case %d: got %.200q, want %.200q", when, i, got, c.want)
			}
			entry := r.state.paths[fmt.Sprintf("|%d|/%d/", r.ports[0], i)]
			if byRule := strings.HasPrefix(entry, "notes"); byRule != (c.byRule && hasRules || c.edits.none()) {
				t.Errorf("%s, case %d has the entry %.80q", when, i, entry)
			}
		}
	}
	r.apply()
	check("after a change", false)
	r.Stop(0)
	check("after a start", true)
	r.apply(host(""))
	check("after a change that has rules", true)
	if r.loads != 2 {
		t.Errorf("HAProxy was loaded %d times, want only the two starts", r.loads)
	}
}

func TestOnlyTheMostCommonEditsGetRules(t *testing.T) {
	var matches []*Match
	for i := range 2 * maxHeaderRules {
		edits := []Edit{{Set, Pair{fmt.Sprint("x-", i), "1"}}, {Set, Pair{"z-common", "1"}}}
		matches = append(matches, to("", "a").with(func(m *Match) { m.Request = edits }))
	}
	rules := mostCommonHeaderRules(&Model{Frontends: []Frontend{{Hosts: []Host{host("", matches...)}}}})
	if len(rules) != maxHeaderRules || rules[len(rules)-1].name != "z-common" {
		t.Errorf("got the rules %v", rules)
	}
}

func TestTheLargestEditsAreMadeToMessagesThatFillABuffer(t *testing.T) {
	r := newRig(t)
	body, padding := strings.Repeat("b", 200_000), strings.Repeat("p", 14_000)
	r.addBackend("large", func(w http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		w.Header().Set("X-Padding", padding)
		fmt.Fprint(w, len(request.Header.Get("X-Note")), " ", body)
	})
	sizes := []int{1500, MaxEditBytes - EditBytes([]Edit{{Set, Pair{Name: "x-note"}}})} // by a rule, and by Lua
	var matches []*Match
	for _, size := range sizes {
		edits := []Edit{{Set, Pair{"x-note", strings.Repeat("n", size)}}}
		request := to(fmt.Sprint("/request/", size), "large").with(func(m *Match) { m.Request = edits })
		response := to(fmt.Sprint("/response/", size), "large").with(func(m *Match) { m.Response = edits })
		matches = append(matches, request, response)
	}
	m := r.model(host("", matches...))
	m.Frontends[1].Hosts, m.Frontends[1].Certificates = m.Frontends[0].Hosts, []Certificate{r.certificate("", "any", r.ecdsaKey())}
	r.must(r.Apply(t.Context(), m))
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	post := func(url string) (atBackend string, atClient int) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
		r.must(err)
		request.Header.Set("X-Padding", padding)
		response, err := transport.RoundTrip(request)
		r.must(err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		r.must(err)
		atBackend, _, _ = strings.Cut(string(text), " ")
		return atBackend, len(response.Header.Get("X-Note"))
	}
	for _, origin := range []string{fmt.Sprint("http://127.0.0.1:", r.ports[0]), fmt.Sprint("https://127.0.0.1:", r.ports[1])} {
		for _, size := range sizes {
			if got, _ := post(fmt.Sprint(origin, "/request/", size)); got != fmt.Sprint(size) {
				t.Errorf("%s: of %d bytes, the backend got %q", origin, size, got)
			}
			if _, got := post(fmt.Sprint(origin, "/response/", size)); got != size {
				t.Errorf("%s: of %d bytes, the client got %d", origin, size, got)
			}
		}
	}
}
