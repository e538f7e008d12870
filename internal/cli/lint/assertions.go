package lint

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

var assertionFields = []string{"user", "allow", "deny", "action", "from", "at", "resolves_to", "principals", "groups"}

// Assert checks a file of assertions, and returns how many it contains. Each one that fails or cannot be read is a problem under the
// file's name. defaults has the time and the source for assertions that give none.
func Assert(c *catalog.Catalog, name, text string, defaults catalog.Question) (count int, problems []configmap.Problem) {
	a := asserter{Report: configmap.Report{ConfigMap: name}, catalog: c}
	documents, err := yamltree.ParseWithin(text, c.Settings.Limits)
	if err != nil {
		a.Errorf(configmap.Place{Line: err.Line}, "%s", err.Cause)
	}
	for _, document := range documents {
		for _, item := range document.Elements() {
			a.check(item, defaults)
		}
	}
	if a.count == 0 && a.Errors() == 0 {
		a.Errorf(configmap.Place{}, "holds no assertion")
	}
	return a.count, a.Problems
}

type asserter struct {
	configmap.Report
	catalog *catalog.Catalog
	count   int
}

func (a *asserter) check(item *yamltree.Node, q catalog.Question) {
	if line, cause := item.FirstError(); cause != "" {
		a.Errorf(configmap.Place{Line: line}, "%s", cause)
		return
	}
	errorsBefore := a.Errors()
	for _, field := range item.Fields {
		if err := setField(&q, field); err != nil {
			a.Errorf(configmap.Place{Line: field.Line, Path: field.Key}, "%v", err)
		}
	}
	if err := a.catalog.CheckSupposed(q.Groups); err != nil {
		a.Errorf(configmap.Place{Line: item.Line, Path: "groups"}, "%v", err)
	}
	allow, deny := item.Get("allow").Elements(), item.Get("deny").Elements()
	if a.Errors() > errorsBefore {
		return
	} else if q.User == "" || len(allow)+len(deny) == 0 {
		a.Errorf(configmap.Place{Line: item.Line}, "expected an assertion such as {user: alice, allow: [postgres:5432], deny: [vault:8200]}")
		return
	}
	// Every deny assertion passes for a misspelt name. This is only a warning, because a user who has left has no key either.
	if hint := a.catalog.SuggestUser(q.User); hint != "" && len(allow) == 0 && !slices.Contains(a.catalog.Users(), q.User) {
		format := "%s has no key and no grant%s"
		if a.catalog.MaySignIn(access.Subject{Name: q.User}) {
			format = "nothing else names %s%s"
		}
		a.Warnf(configmap.Place{Line: item.Line}, format, q.User, hint)
	}
	for i, target := range slices.Concat(allow, deny) {
		a.count++
		if err := a.expect(q, target, i < len(allow)); err != nil {
			a.Errorf(configmap.Place{Line: target.Line}, "%v", err)
		}
	}
}

func setField(q *catalog.Question, field yamltree.Field) error {
	if !slices.Contains(assertionFields, field.Key) {
		return fmt.Errorf("unknown field (%s)", spelling.Suggest(field.Key, assertionFields))
	}
	values := []*yamltree.Node{field.Value}
	switch field.Key {
	case "allow", "deny":
		return nil
	case "resolves_to":
		values = field.Value.Elements()
	case "principals":
		values = field.Value.Elements()
		q.Principals = []string{} // an empty list says that there are none
	case "groups":
		values = field.Value.Elements()
		q.Groups = []string{}
	}
	for _, value := range values {
		text, err := value.Word("one word")
		if err != nil {
			return err
		}
		var ip netip.Addr
		switch field.Key {
		case "user":
			q.User, err = text, access.CheckName(text)
		case "action":
			q.Action = access.Action(strings.ToLower(text))
			if q.Action != access.Dial && q.Action != access.Listen {
				err = errors.New("expected dial or listen")
			}
		case "at":
			q.At, err = access.ParseTime(text)
		case "from":
			q.Source, err = catalog.ParseIP(text)
		case "resolves_to":
			ip, err = catalog.ParseIP(text)
			q.Resolved = append(q.Resolved, ip)
		case "principals":
			q.Principals = append(q.Principals, text)
		case "groups":
			q.Groups = append(q.Groups, text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *asserter) expect(q catalog.Question, target *yamltree.Node, allowed bool) error {
	text, err := target.Word("a target such as postgres:5432, with no space after the colon")
	if err == nil && q.Action == access.Listen {
		err = q.SetTarget(text, true)
	} else if err == nil {
		err = a.catalog.SetDialTarget(&q, text)
	}
	if err != nil {
		return err
	}
	ask := a.catalog.AskAnySpelling // a Service is denied only if no spelling gets in
	if allowed {
		ask = a.catalog.Ask
	}
	answer, request := a.catalog.NoteSignIn(q, ask(q)), string(q.Action)+" "+text
	if answer.As != "" {
		request += " (as " + answer.As + ")"
	}
	switch {
	case allowed && !answer.Allowed:
		reason := strings.Join(append([]string{answer.Reason}, answer.Depends...), "; it depends on ")
		return fmt.Errorf("%s should be allowed to %s, but %s", q.User, request, reason)
	case !allowed && answer.Principals != nil:
		return fmt.Errorf("whether %s may %s depends on the certificate, which needs the principal %s "+
			"(give principals, or principals: [] for none)", q.User, request, strings.Join(answer.Principals, " or "))
	case !allowed && answer.Allowed:
		return fmt.Errorf("%s should not be allowed to %s, but %s grants %q to %s",
			q.User, request, answer.ConfigMap, answer.Pattern, answer.Subject)
	case !allowed && answer.DependsOnServices:
		return fmt.Errorf("whether %s may %s depends on %s (add its manifest)", q.User, request, answer.Depends[0])
	case !allowed && answer.DependsOnSignIn:
		return fmt.Errorf("whether %s may %s depends on %s (give groups, or groups: [] for none)",
			q.User, request, answer.Depends[len(answer.Depends)-1])
	case !allowed && answer.Depends != nil: // a denial that is not certain proves nothing
		return fmt.Errorf("whether %s may %s depends on %s (give resolves_to or from)", q.User, request, answer.Depends[0])
	}
	return nil
}
