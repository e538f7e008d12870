package access

// This file ensures that a mistake never lifts a restriction. Text that cannot be parsed but looks like a restriction locks the
// subjects that it may refer to. Only the current text is used, so a restarted gateway agrees with a running one.
//
// A field that only resembles a restriction locks just the subject of its own entry. Other subjects are locked only by a
// restriction that is spelt correctly.

import (
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

var (
	restrictionWord = regexp.MustCompile(`(?i)deny|locked|blocks`)
	// restrictionField finds a restriction in text that may be prose.
	restrictionField = regexp.MustCompile(`(?i)\b(deny|locked|blocks)["']?\s*:`)
	restrictionStem  = regexp.MustCompile(`(?i)den[iy]|lock|disallow|disable|forbid|exclude|except|revoke`)
	restrictionName  = regexp.MustCompile(`(?i)^(den(y|ied|ies)|b?lock(s|ed)?|disallow(ed)?|forbid(den)?|(disable|exclude|revoke)d?|except)` +
		`[-_ ]?(list|users?|groups?|keys?|hosts?)?$`)
)

// namesRestriction reports whether a key is, in full, a word for a restriction.
func namesRestriction(key string) bool { return restrictionName.MatchString(key) }

// resemblesRestriction guesses whether an unknown field was meant to restrict.
func resemblesRestriction(field string) bool {
	meant := spelling.Misspelt(field, append([]string{"blocks"}, entryFields...))
	return restrictionWord.MatchString(meant) || restrictionStem.MatchString(field)
}

func (e *Entry) lockUnreadable() { e.Locked, e.Unreadable = true, true }

// withoutNULs makes ASCII words in UTF-16 text searchable.
func withoutNULs(text string) string { return strings.ReplaceAll(text, "\x00", "") }

// restrictedNames returns every name in an unparsable text, if that text mentions a restriction.
func restrictedNames(text string) []string {
	text = withoutNULs(text)
	if !restrictionWord.MatchString(text) {
		return nil
	}
	names := nameInText.FindAllString(text, -1)
	for _, name := range names {
		if bare := strings.TrimLeft(name, "-"); bare != name && bare != "" { // "-alice" for "- alice"
			names = append(names, bare)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

const everyoneNamedIsLocked = "it mentions a restriction, so every user and group named in it is locked"

// lockIfRestricting locks the restrictedNames of text. It returns a remark for
// the error message.
func (p *allowsParser) lockIfRestricting(text string) string {
	if p.inNotes && !restrictionField.MatchString(withoutNULs(text)) {
		return ""
	}
	names := restrictedNames(text)
	if len(names) == 0 {
		return ""
	}
	for _, name := range names {
		p.lockNamed(name)
	}
	return "; " + everyoneNamedIsLocked
}

// lockSubjectsIn locks the words of a value that are valid subjects, which excludes the hosts of its patterns.
func (p *allowsParser) lockSubjectsIn(value *yamltree.Node) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(keysAndText(yamltree.Field{Value: value}), ",", " ")) {
		p.lockNamed(word)
	}
}

// readStrays handles the data keys other than allows. Each may contain entries, be a field of an entry that was not indented
// enough, or belong in user's authorized ConfigMap.
func (p *allowsParser) readStrays(strays []configmap.Value, user string) {
	p.limits.Values = max(1, p.limits.OrDefaults().Values/max(1, len(strays))) // all of them share one limit
	var mayRestrict, mayNarrow bool
	for _, stray := range strays {
		// It may contain restrictions, but it may also be just notes, so its errors are not reported.
		reported := p.Report
		p.inNotes = spelling.Nearest(stray.Key, []string{AllowsKey}) == ""
		p.parseText(stray.Key, stray.Text, false)
		p.Report = reported

		_, isChannel := ferryChannels[stray.Key]
		switch at := (configmap.Place{Key: stray.Key}); {
		case !p.inNotes:
		case namesRestriction(stray.Key) || stray.Key == GroupsKey || isChannel && restrictionWord.MatchString(stray.Text):
			p.Warnf(at, "may be a restriction, so everyone whom the ConfigMap names is locked")
			p.lockSubjectsIn(&yamltree.Node{Text: listPunctuation.Replace(stray.Text)})
			mayRestrict = true
		case spelling.Misspelt(stray.Key, entryFields) != "" || isMisplacedApproval(stray.Key, &yamltree.Node{Text: stray.Text}):
			p.Warnf(at, "may belong to an entry, so the ConfigMap grants nothing")
			mayNarrow = true
		case restrictionField.MatchString(stray.Text): // an entry whose subject became the data key
			p.lockNamed(stray.Key)
		}
	}
	for _, entry := range p.entries {
		if mayRestrict {
			entry.lockUnreadable()
		}
		if mayNarrow {
			entry.void()
		}
	}
	if mayRestrict {
		p.lockSubjectsIn(&yamltree.Node{Text: user})
	}
}

var listPunctuation = strings.NewReplacer("[", " ", "]", " ", `"`, " ", "'", " ")

// reportLocks names every subject that is locked for a restriction that cannot be read.
func (p *allowsParser) reportLocks() {
	var named []string
	for _, entry := range p.entries {
		switch subject := entry.Subject; {
		case !entry.Unreadable:
		case entry.Line > 0:
			p.Warnf(configmap.Place{Key: entry.dataKey, Line: entry.Line, Path: subject.String()}, "locked until its restriction can be read")
		case !subject.Group || !p.lockedNames[Subject{Name: subject.Name}]:
			named = append(named, subject.String())
		}
	}
	warnOfLockedNames(&p.Report, configmap.Place{}, named)
}

func warnOfLockedNames(r *configmap.Report, at configmap.Place, names []string) {
	if len(names) > 0 {
		r.Warnf(at, "users and groups of these names are locked until the restriction can be read: %s", strings.Join(names, ", "))
	}
}

// lockIfNested handles an invalid field that contains restrictions: another entry, or this entry's deny, that was indented too
// far.
func (p *allowsParser) lockIfNested(entry *Entry, field yamltree.Field) {
	restricts := func(f yamltree.Field) bool { return resemblesRestriction(f.Key) }
	for node := range (&yamltree.Node{Fields: []yamltree.Field{field}}).All() {
		for _, inner := range node.Fields {
			if !slices.ContainsFunc(inner.Value.Fields, restricts) {
				continue
			}
			entry.lockUnreadable()
			if slices.ContainsFunc(inner.Value.Fields, func(f yamltree.Field) bool { return namesRestriction(f.Key) }) {
				p.lockNamed(inner.Key)
			}
		}
		for _, item := range node.Items {
			if slices.ContainsFunc(item.Fields, restricts) {
				entry.lockUnreadable()
			}
		}
	}
}

// lockNamed locks the subject that a word names. A bare name also locks the group of that name, in case its prefix was omitted.
func (p *allowsParser) lockNamed(word string) {
	subject, err := ParseSubject(word)
	if err != nil {
		return
	}
	for _, subject := range slices.Compact([]Subject{subject, {Name: subject.Name, Group: true}}) {
		if !p.lockedNames[subject] {
			p.lockedNames[subject] = true
			p.entries = append(p.entries, &Entry{ConfigMap: p.ConfigMap, Subject: subject, Locked: true, Unreadable: true})
		}
	}
}

// keysAndText flattens a field into words.
func keysAndText(field yamltree.Field) string {
	words := []string{field.Key}
	for node := range field.Value.All() {
		words = append(words, node.Text)
		for _, inner := range node.Fields {
			words = append(words, inner.Key)
		}
	}
	return strings.Join(words, " ")
}
