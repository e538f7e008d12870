package access

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// AllowsKey is the data key of an allows ConfigMap.
const AllowsKey = "allows"

// entryFields are the fields that void an entry if they stand beside it instead of in it. ServicesField and ApprovalField are not
// among them, because a stored ConfigMap may have a user or a data key of those names.
var entryFields = []string{"dial", "listen", "deny", "locked", "expires", "not_before", "when"}

func isEntryField(key string) bool {
	_, isChannel := ferryChannels[key]
	return isChannel || slices.Contains(entryFields, key)
}

// isKnownField reports whether a field is one that an entry may have.
func isKnownField(f yamltree.Field) bool {
	return isEntryField(f.Key) || f.Key == ServicesField || f.Key == ApprovalField
}

// shapedLikeEntry distinguishes the entry of a user named "deny" from a misplaced deny.
func shapedLikeEntry(node *yamltree.Node) bool {
	isUnknown := func(f yamltree.Field) bool { return !isKnownField(f) }
	return node.Kind == yamltree.Map && !slices.ContainsFunc(node.Fields, isUnknown)
}

func hasEntryField(node *yamltree.Node) bool { return slices.ContainsFunc(node.Fields, isKnownField) }

// AllowsOptions are what the meaning of an allows ConfigMap depends on.
type AllowsOptions struct {
	SocketDir string
	Scope     service.Scope
	// ParseSelector reads a Kubernetes label selector. It is an option so that the data plane does not depend on Kubernetes.
	ParseSelector func(string) (LabelSelector, error)
}

// ParseAllows reads an allows ConfigMap. It returns whatever can safely be
// enforced, however many problems there are.
func ParseAllows(doc configmap.Document, options AllowsOptions) ([]*Entry, []configmap.Problem) {
	p := allowsParser{Report: configmap.Report{ConfigMap: doc.Name}, AllowsOptions: options, limits: doc.Limits,
		lockedNames: map[Subject]bool{}}
	strays := doc.Check(&p.Report, AllowsKey)
	p.parseText(AllowsKey, doc.Text(AllowsKey), doc.Fault == "")
	p.readStrays(strays, doc.Text(UserKey))
	p.reportLocks()
	for _, entry := range p.entries {
		entry.buildIndexes()
	}
	return p.entries, p.Problems
}

type allowsParser struct {
	configmap.Report
	AllowsOptions
	limits  configmap.Limits
	key     string // the data key being read
	entries []*Entry

	// inNotes is set while reading a data key that may be notes rather than entries.
	inNotes bool
	// lockedNames are the subjects that have been locked for being named somewhere.
	lockedNames map[Subject]bool
}

func (p *allowsParser) at(line int, path string) configmap.Place {
	return configmap.Place{Key: p.key, Line: line, Path: path}
}

func (p *allowsParser) parseText(key, text string, mayGrant bool) {
	p.key = key
	first := len(p.entries)
	documents, err := yamltree.ParseWithin(text, p.limits)
	if err != nil {
		p.Errorf(p.at(err.Line, ""), "%s%s", err.Cause, p.lockIfRestricting(text))
		return
	}
	lockAllNamed := sync.OnceValue(func() string { return p.lockIfRestricting(text) })
	for i, root := range documents {
		if i > 0 {
			p.Errorf(p.at(root.Line, ""), "a second YAML document (remove the --- above it)")
			mayGrant = false
		}
		if root.Error != "" {
			p.Errorf(p.at(root.Line, ""), "%s", root.Error)
			mayGrant = false
		}
		if root.Kind != yamltree.Map {
			p.Errorf(p.at(root.Line, ""), "expected a mapping of users to their grants, found %s%s", root.Kind, lockAllNamed())
		}
		p.parseSubjects(root.Fields)
	}
	if !mayGrant {
		for _, entry := range p.entries[first:] {
			entry.void()
		}
	}
}

func (p *allowsParser) parseSubjects(fields []yamltree.Field) {
	var previous *Entry
	var previousValue *yamltree.Node
	for _, field := range fields {
		if namesRestriction(field.Key) && !hasEntryField(field.Value) { // as in "locked: [alice]"
			p.lockSubjectsIn(field.Value)
		}
		// An expiry, a deny or an approval that is not indented enough must not leave the entry above it unrestricted.
		key := strings.ToLower(field.Key)
		if previous != nil && !shapedLikeEntry(field.Value) && (isEntryField(key) || key == "blocks" || isMisplacedApproval(key, field.Value)) {
			p.Errorf(p.at(field.Line, field.Key), "stands where a user should (indent it under %s)", previous.Subject)
			if restrictionWord.MatchString(keysAndText(field)) {
				previous.lockUnreadable()
				if previousValue.Kind == yamltree.Scalar { // as in "user: alice"
					p.lockSubjectsIn(previousValue)
				}
			}
			previous.void()
			continue
		}
		subject, err := ParseSubject(field.Key)
		if err != nil {
			p.Errorf(p.at(field.Line, ""), "%v%s", err, p.lockIfRestricting(keysAndText(field)))
			continue
		}
		previous, previousValue = p.parseEntry(subject, field), field.Value
	}
}

func (p *allowsParser) parseEntry(subject Subject, field yamltree.Field) *Entry {
	entry := &Entry{ConfigMap: p.ConfigMap, Subject: subject, Line: field.Line, dataKey: p.key}
	p.entries = append(p.entries, entry)
	errorsBefore := p.Errors()
	if field.Error != "" {
		p.Errorf(p.at(field.Line, field.Key), "%s", field.Error)
	}
	for _, child := range p.fields(entry, field.Key, field.Value) {
		p.parseField(entry, field.Key+"."+child.Key, child)
	}
	if !entry.Expires.IsZero() && !entry.NotBefore.Before(entry.Expires) {
		p.Errorf(p.at(field.Line, field.Key), "not_before is not before expires, so the entry would never hold")
	}
	if p.Errors() > errorsBefore {
		entry.void()
	}
	if entry.Approval != nil && entry.Listen != nil {
		p.Warnf(p.at(field.Line, field.Key+".listen"),
			"grants nothing, because only a target to dial can be asked for (move it to an entry without approval)")
		entry.Listen = nil
	}
	if deny, grant, found := DenyByNameBeside(entry.Deny, entry.Dial, p.Scope); found {
		p.Warnf(p.at(field.Line, field.Key+".deny"), "%s", AliasWarning(deny, grant))
	}
	return entry
}

// fields returns the fields of what should be a mapping.
func (p *allowsParser) fields(entry *Entry, path string, node *yamltree.Node) []yamltree.Field {
	if node.Error != "" {
		p.Errorf(p.at(node.Line, path), "%s", node.Error)
	}
	if node.Kind != yamltree.Map && node.Kind != yamltree.Null {
		p.Errorf(p.at(node.Line, path), "expected a mapping such as {dial: [postgres:5432]}, found %s", node.Kind)
		if restrictionWord.MatchString(keysAndText(yamltree.Field{Value: node})) {
			entry.lockUnreadable()
		}
	}
	for _, field := range node.Fields {
		if field.Error != "" {
			p.Errorf(p.at(field.Line, path+"."+field.Key), "%s", field.Error)
		}
	}
	return node.Fields
}

func (p *allowsParser) parseField(entry *Entry, path string, field yamltree.Field) {
	errorsBefore := p.Errors()
	switch at := p.at(field.Line, path); field.Key {
	case "dial":
		entry.Dial = append(entry.Dial, p.patterns(path, field.Value, Dial, "")...)
	case "listen":
		entry.Listen = append(entry.Listen, p.patterns(path, field.Value, Listen, "")...)
	case ServicesField:
		entry.Services = append(entry.Services, p.serviceGrants(path, field.Value)...)
	case ApprovalField:
		entry.Approval = p.approvalTerms(path, field)
	case "deny":
		p.parseDeny(entry, path, field.Value, "")
	case "locked":
		locked, ok := field.Value.Bool()
		entry.Locked = entry.Locked || locked
		if !ok {
			p.Errorf(at, "expected true or false")
			entry.lockUnreadable()
		}
	case "expires":
		entry.Expires = p.time(at, field.Value)
	case "not_before":
		entry.NotBefore = p.time(at, field.Value)
	case "when":
		entry.When = p.condition(at, field.Value)
	default:
		if channel, ok := ferryChannels[field.Key]; ok {
			p.parseFerryChannel(entry, path, field.Value, channel)
			return
		}
		p.unknownField(entry, path, field, append(slices.Clip(entryFields), ServicesField, ApprovalField))
	}
	if p.Errors() > errorsBefore {
		p.lockIfNested(entry, field)
	}
}

func (p *allowsParser) unknownField(entry *Entry, path string, field yamltree.Field, known []string) {
	p.Errorf(p.at(field.Line, path), "unknown field (%s)", spelling.Suggest(field.Key, known))
	if resemblesRestriction(field.Key) {
		entry.lockUnreadable()
	}
}

func (p *allowsParser) parseDeny(entry *Entry, path string, node *yamltree.Node, scheme string) {
	errorsBefore := p.Errors()
	entry.Deny = append(entry.Deny, p.patterns(path, node, anyAction, scheme)...)
	if p.Errors() > errorsBefore {
		entry.lockUnreadable()
	}
}

// patterns reads a list of patterns. scheme is put before those that lack one.
func (p *allowsParser) patterns(path string, node *yamltree.Node, action Action, scheme string) []Pattern {
	if node.Kind == yamltree.List && node.Error != "" {
		p.Errorf(p.at(node.Line, path), "%s", node.Error)
	}
	var patterns []Pattern
	for i, item := range node.Elements() {
		if pattern, err := p.pattern(item, action, scheme); err != nil {
			p.Errorf(p.at(item.Line, fmt.Sprintf("%s[%d]", path, i)), "%v", err)
		} else {
			patterns = append(patterns, pattern)
		}
	}
	return patterns
}

func (p *allowsParser) pattern(node *yamltree.Node, action Action, scheme string) (Pattern, error) {
	text, err := node.Word("a pattern such as postgres:5432, with no space after the colon")
	if err != nil {
		return Pattern{}, err
	}
	if !strings.Contains(text, "://") {
		text = scheme + text
	}
	pattern, err := ParsePattern(text, action)
	if err == nil && action != anyAction {
		err = address.Address{Path: pattern.path}.CheckUnder(p.SocketDir)
	}
	return pattern, err
}

func (p *allowsParser) condition(at configmap.Place, node *yamltree.Node) (when *condition.Condition) {
	text, err := node.Word("a condition (put quotes around one that holds a colon or starts with a bracket)")
	if err == nil || node.Kind == yamltree.Null && node.Error == "" {
		when, err = condition.Compile(text)
	}
	if err != nil {
		p.Errorf(at, "%v", err)
	}
	return when
}

func (p *allowsParser) time(at configmap.Place, node *yamltree.Node) time.Time {
	text, err := node.Word("a time such as 2027-01-31T18:00:00Z")
	var t time.Time
	if err == nil {
		t, err = ParseTime(text)
	}
	if err != nil {
		p.Errorf(at, "%v", err)
	}
	return t
}

// ParseTime reads an RFC 3339 time, with or without seconds and the T. A time
// with no zone is refused: replicas and people would not agree on it.
func ParseTime(text string) (time.Time, error) {
	tidy := strings.NewReplacer("UTC", "Z", " ", "").Replace(strings.Replace(strings.ToUpper(text), " ", "T", 1))
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700"} {
		// The zero time means "not set", so it must not come out of here.
		if t, err := time.Parse(layout, tidy); err == nil && t.Year() > 1 {
			return t.UTC(), nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a date with a time and a zone (write it like 2027-01-31T18:00:00Z)", text)
}
