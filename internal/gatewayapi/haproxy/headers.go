package haproxy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// A headerRule is a configuration line that edits one header, for the routes that give it a value. Calling Lua at all reduces
// throughput by a quarter, but only Lua can take a header's name from a map. So each load writes rules for the most common edits,
// and Lua handles the others.
type headerRule struct {
	response bool
	verb     Verb
	name     string
}

// headerRules are in the order in which they run. An entry that uses them is
// BACKEND|VALUE|VALUE|..., with an empty value for each rule that it leaves out.
type headerRules []headerRule

// Both are limited because every request evaluates every rule, and a map entry must fit in one command.
const maxHeaderRules, maxHeaderValuesLength = 16, 2000

// safeHeaderName matches only header names without characters that are special in HAProxy's configuration.
var safeHeaderName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,63}$`)

// rulesOf yields the rule and the value that each edit needs.
func (e Edits) rulesOf(yield func(headerRule, string) bool) {
	for i, edit := range slices.Concat(e.Request, e.Response) {
		if !yield(headerRule{i >= len(e.Request), edit.Verb, edit.Name}, edit.Value) {
			return
		}
	}
}

func mostCommonHeaderRules(m *Model) headerRules {
	uses := map[headerRule]int{}
	for _, matches := range hostsOf(m) {
		for _, match := range matches {
			for rule := range match.rulesOf {
				// HAProxy's rule for Host would also change the request target, which Lua's edit does not.
				if match.direct() && safeHeaderName.MatchString(rule.name) && rule.name != "host" {
					uses[rule]++
				}
			}
		}
	}
	inOrder := func(a, b headerRule) int {
		verbs := []Verb{Set, Add, Remove}
		return cmp.Or(slices.Index(verbs, a.verb)-slices.Index(verbs, b.verb), strings.Compare(a.line(0), b.line(0)))
	}
	rules := slices.SortedFunc(maps.Keys(uses), func(a, b headerRule) int { return cmp.Or(uses[b]-uses[a], inOrder(a, b)) })
	rules = rules[:min(len(rules), maxHeaderRules)]
	slices.SortFunc(rules, inOrder)
	return rules
}

// valuesFor returns the part of an entry that follows the backend. It reports false if the rules cannot make exactly these edits.
func (rules headerRules) valuesFor(e Edits) (_ string, ok bool) {
	if e.none() {
		return "", true
	}
	values := make([]string, len(rules))
	for rule, value := range e.rulesOf {
		if rule.verb == Remove {
			value = "-"
		}
		i := slices.Index(rules, rule)
		if i < 0 || value == "" {
			return "", false
		}
		for later := i; later < len(rules); later++ { // edits of one header must keep their order
			if values[later] != "" && rules[later].response == rule.response && rules[later].name == rule.name {
				return "", false
			}
		}
		values[i] = url.PathEscape(value)
	}
	text := "|" + strings.Join(values, "|")
	return text, len(text) <= maxHeaderValuesLength
}

func (rules headerRules) lines() string {
	var text strings.Builder
	for i, rule := range rules {
		text.WriteString(rule.line(i))
	}
	return text.String()
}

func (r headerRule) line(index int) string {
	side, value := "request", fmt.Sprintf("var(txn.values),field(%d,|)", index+2)
	if r.response {
		side = "response"
	}
	action := fmt.Sprintf("%s-header %s %%[%s,url_dec]", r.verb, r.name, value)
	if r.verb == Remove {
		action = "del-header " + r.name
	}
	return fmt.Sprintf("\n  http-%s %s if { %s -m len 1: }", side, action, value)
}

const (
	// MaxEditBytes is the most that filters may add to one request or one response.
	// A read leaves that much of each buffer free, since Lua does not report an edit that finds no room.
	MaxEditBytes = 16 << 10
	// MaxHeaderName is the longest name that HAProxy can store.
	MaxHeaderName = 255
)

// EditBytes returns how much of a buffer the edits can take.
func EditBytes(edits []Edit) (size int) {
	const perHeader = 8 // HAProxy's descriptor of a block
	for _, edit := range edits {
		if edit.Verb != Remove {
			size += perHeader + len(edit.Name) + len(edit.Value)
		}
	}
	return size
}
