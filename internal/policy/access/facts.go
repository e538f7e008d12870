package access

import (
	"regexp"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// The data keys of a facts ConfigMap.
const (
	FactsKey      = "facts"
	ValidUntilKey = "valid_until"
)

// DefaultFactsLifetime is how far ahead valid_until may be.
const DefaultFactsLifetime = 7 * 24 * time.Hour

var factsName = regexp.MustCompile(`^` + configmap.FactsPrefix + `[a-z0-9][a-z0-9.-]*$`)

// FactName returns the name in CEL of a facts ConfigMap, or "" if it can have none.
func FactName(configMap string) string {
	if !factsName.MatchString(configMap) {
		return ""
	}
	return strings.ReplaceAll(strings.TrimPrefix(configMap, configmap.FactsPrefix), "-", "_")
}

// ParseFacts returns nil for facts that can never be used. now only decides what is
// reported: whether a fact is fresh is judged at each decision, so that replicas agree.
func ParseFacts(doc configmap.Document, lifetime time.Duration, now time.Time) (*condition.Fact, []configmap.Problem) {
	const skew = time.Minute // between the writer's clock and ours
	r := configmap.Report{ConfigMap: doc.Name}
	doc.Check(&r, FactsKey, ValidUntilKey)
	if FactName(doc.Name) == "" {
		r.Errorf(configmap.Place{}, "a ConfigMap of facts must be named facts-NAME, in lower case")
	}
	node := ParseFactsText(&r, doc.Text(FactsKey), doc.Limits)

	text := configmap.Word(doc.Text(ValidUntilKey))
	until, err := ParseTime(text)
	if text == "" {
		r.Errorf(configmap.Place{Key: ValidUntilKey}, "is missing (say when the facts go stale, like 2027-01-31T18:00:00Z)")
	} else if err != nil {
		r.Errorf(configmap.Place{Key: ValidUntilKey}, "%v", err)
	}
	if r.Errors() > 0 {
		return nil, r.Problems
	}
	fact := condition.NewFact(node)
	if fact.ValidFrom, fact.ValidUntil = until.Add(-lifetime).Add(-skew), until; now.Before(fact.ValidFrom) {
		r.Errorf(configmap.Place{Key: ValidUntilKey}, "is more than %s ahead, so the facts do not count (see --max-facts-lifetime)", lifetime)
	}
	return fact, r.Problems
}

// ParseFactsText reads the value of FactsKey. The result is good only if nothing was reported.
func ParseFactsText(r *configmap.Report, text string, limits configmap.Limits) *yamltree.Node {
	documents, err := yamltree.ParseWithin(text, limits)
	switch {
	case err != nil:
		r.Errorf(configmap.Place{Key: FactsKey, Line: err.Line}, "%s", err.Cause)
	case len(documents) == 0:
		r.Errorf(configmap.Place{Key: FactsKey}, "is missing")
	case len(documents) > 1:
		r.Errorf(configmap.Place{Key: FactsKey, Line: documents[1].Line}, "a second YAML document (remove the --- above it)")
	default:
		if line, cause := documents[0].FirstError(); cause != "" {
			r.Errorf(configmap.Place{Key: FactsKey, Line: line}, "%s", cause)
		}
		return documents[0]
	}
	return nil
}

// SetFacts replaces what one ConfigMap says. nil removes it.
func (t *Table) SetFacts(configMap string, fact *condition.Fact, touched Touched) {
	name := FactName(configMap)
	if name == "" {
		return
	}
	t.facts = t.facts.With(name, fact)
	for _, reader := range t.readers.get(name) {
		t.touchSubject(reader.value, touched)
	}
}

// Fact returns the fact of that name in CEL, or nil.
func (t *Table) Fact(name string) *condition.Fact { return t.facts.Get(name) }

// factsRead lists the facts that an entry's condition names.
func (e *Entry) factsRead() []string {
	if e.When == nil {
		return nil
	}
	return e.When.Facts
}

// holds evaluates an entry's condition for a request that the entry otherwise grants.
func (s *loginState) holds(line admittingLine, entry *Entry, action Action, target address.Address) (again time.Time, err error) {
	if entry.When == nil || s.ignoresConditions {
		return again, nil
	}
	host := target.Host
	if ip, isIP := target.IP(); isIP { // one spelling, or another spelling could bypass a negation
		host = ip.Unmap().WithZone("").String()
	} else if target.Path != "" {
		host = target.String()
	}
	return entry.When.Holds(condition.Input{
		User: s.login.User, Groups: line.Groups, Fingerprint: s.login.Fingerprint, Source: s.login.Source,
		Host: host, Port: target.Port, Service: s.service.Name, Namespace: s.service.Namespace,
		Action: string(action), Now: s.now, Facts: s.facts,
	})
}
