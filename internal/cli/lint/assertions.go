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

var assertionFields = []string{"user", "allow", "ask", "deny", "action", "from", "at", "resolves_to", "principals", "groups"}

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
	allow, ask, deny := item.Get("allow").Elements(), item.Get("ask").Elements(), item.Get("deny").Elements()
	if a.Errors() > errorsBefore {
		return
	} else if q.User == "" || len(allow)+len(ask)+len(deny) == 0 {
		a.Errorf(configmap.Place{Line: item.Line}, "expected an assertion such as {user: alice, allow: [postgres:5432], deny: [vault:8200]}")
		return
	}
	// Every deny assertion passes for a misspelt name. This is only a warning, because a user who has left has no key either.
	if hint := a.catalog.SuggestUser(q.User); hint != "" && len(allow)+len(ask) == 0 && !slices.Contains(a.catalog.Users(), q.User) {
		format := "%s has no key and no grant%s"
		if a.catalog.MaySignIn(access.Subject{Name: q.User}) {
			format = "nothing else names %s%s"
		}
		a.Warnf(configmap.Place{Line: item.Line}, format, q.User, hint)
	}
	expectEach := func(targets []*yamltree.Node, expect func(q catalog.Question, request string) error) {
		for _, target := range targets {
			a.count++
			q := q
			text, err := a.setTarget(&q, target)
			if err == nil {
				err = expect(q, string(q.Action)+" "+text)
			}
			if err != nil {
				a.Errorf(configmap.Place{Line: target.Line}, "%v", err)
			}
		}
	}
	expectEach(allow, a.expectAllowed)
	expectEach(ask, a.expectOffered)
	expectEach(deny, a.expectDenied)
}

func setField(q *catalog.Question, field yamltree.Field) error {
	if !slices.Contains(assertionFields, field.Key) {
		return fmt.Errorf("unknown field (%s)", spelling.Suggest(field.Key, assertionFields))
	}
	values := []*yamltree.Node{field.Value}
	switch field.Key {
	case "allow", "ask", "deny":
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

func (a *asserter) setTarget(q *catalog.Question, target *yamltree.Node) (text string, err error) {
	text, err = target.Word("a target such as postgres:5432, with no space after the colon")
	switch {
	case err != nil:
		return "", err
	case q.Action == access.Listen:
		return text, q.SetTarget(text, true)
	}
	return text, a.catalog.SetDialTarget(q, text)
}

func withCaveats(reason string, depends []string) string {
	return strings.Join(append([]string{reason}, depends...), "; it depends on ")
}

func (a *asserter) expectAllowed(q catalog.Question, request string) error {
	switch answer := a.catalog.WithOffer(q, (*catalog.Catalog).Ask); {
	case answer.Allowed:
		return nil
	case answer.MayAsk != nil && answer.MayAsk.Certain && answer.Depends == nil:
		return fmt.Errorf("%s should be allowed to %s, but may only ask: %s (assert that with ask)", q.User, request, answer.MayAsk)
	default:
		return fmt.Errorf("%s should be allowed to %s, but %s", q.User, request, withCaveats(answer.Reason, answer.Depends))
	}
}

// expectOffered holds if the target is refused without an approval, and allowed with one.
func (a *asserter) expectOffered(q catalog.Question, request string) error {
	if err := checkRefused(q, request, a.catalog.NoteSignIn(q, a.catalog.AskAnySpelling(q))); err != nil {
		return fmt.Errorf("without an approval, %w", err)
	}
	switch answer := a.catalog.WithOffer(q, (*catalog.Catalog).Ask); {
	case answer.MayAsk == nil:
		return fmt.Errorf("%s should be able to ask to %s, but %s", q.User, request, answer.Reason)
	case !answer.MayAsk.Certain:
		return fmt.Errorf("whether %s may ask to %s depends on %s", q.User, request, strings.Join(answer.MayAsk.Depends, ", and on "))
	}
	return nil
}

// expectDenied holds only if no spelling of a Service gets in, with or without an approval.
func (a *asserter) expectDenied(q catalog.Question, request string) error {
	answer := a.catalog.WithOffer(q, (*catalog.Catalog).AskAnySpelling)
	if err := checkRefused(q, request, answer); err != nil || answer.MayAsk == nil {
		return err
	}
	return fmt.Errorf("%s should not be able to %s, but may ask: %s", q.User, request,
		withCaveats(answer.MayAsk.String(), answer.MayAsk.Depends))
}

func checkRefused(q catalog.Question, request string, answer catalog.Answer) error {
	if answer.As != "" {
		request += " (as " + answer.As + ")"
	}
	switch {
	case answer.Principals != nil:
		return fmt.Errorf("whether %s may %s depends on the certificate, which needs the principal %s "+
			"(give principals, or principals: [] for none)", q.User, request, strings.Join(answer.Principals, " or "))
	case answer.Allowed:
		return fmt.Errorf("%s should not be allowed to %s, but %s grants %q to %s",
			q.User, request, answer.ConfigMap, answer.Pattern, answer.Subject)
	case answer.DependsOnServices:
		return fmt.Errorf("whether %s may %s depends on %s (add its manifest)", q.User, request, answer.Depends[0])
	case answer.DependsOnSignIn:
		return fmt.Errorf("whether %s may %s depends on %s (give groups, or groups: [] for none)",
			q.User, request, answer.Depends[len(answer.Depends)-1])
	case answer.Depends != nil: // a denial that is not certain proves nothing
		return fmt.Errorf("whether %s may %s depends on %s (give resolves_to or from)", q.User, request, answer.Depends[0])
	}
	return nil
}
