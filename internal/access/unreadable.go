package access

// This file keeps a mistake from lifting a restriction. Whatever cannot be read
// but looks like a restriction locks those it may be about. It goes by today's
// text alone, so that a restarted gateway agrees with a running one.

import (
	"regexp"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/yamltree"
)

var (
	restrictionWord = regexp.MustCompile(`(?i)deny|locked|blocks`)
	restrictionStem = regexp.MustCompile(`(?i)den[iy]|lock|disallow|disable|forbid|exclude|except|revoke`)
)

// resemblesRestriction reports whether an unknown field was meant to restrict.
func resemblesRestriction(field string) bool {
	meant := config.Nearest(field, append([]string{"blocks"}, entryFields...))
	return restrictionWord.MatchString(meant) || restrictionStem.MatchString(field)
}

func (e *Entry) lockUnreadable() { e.Locked, e.Unreadable = true, true }

// withoutNULs makes the words of UTF-16 legible.
func withoutNULs(text string) string { return strings.ReplaceAll(text, "\x00", "") }

// restrictedNames returns every name in text that could not be read, if it
// mentions a restriction.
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
	names := restrictedNames(text)
	if len(names) == 0 {
		return ""
	}
	for _, name := range names {
		p.lockNamed(name)
	}
	return "; " + everyoneNamedIsLocked
}

// lockSubjectsIn locks the words of a value that could be subjects, and so not
// the hosts of its patterns.
func (p *allowsParser) lockSubjectsIn(value *yamltree.Node) {
	for word := range strings.FieldsSeq(strings.ReplaceAll(keysAndText(yamltree.Field{Value: value}), ",", " ")) {
		p.lockNamed(word)
	}
}

// narrowByStray handles a data key that is not allows. It may be a field that
// slipped out of any of the entries, or belong in an authorized ConfigMap of user.
func (p *allowsParser) narrowByStray(stray config.Value, user string) {
	if config.Nearest(stray.Key, []string{AllowsKey}) != "" {
		return // read already, for its restrictions
	}
	_, isChannel := ferryChannels[stray.Key]
	locks := resemblesRestriction(stray.Key) || stray.Key == GroupsKey || isChannel && restrictionWord.MatchString(stray.Text)
	at := config.Place{Key: stray.Key}
	switch {
	case locks:
		p.Warnf(at, "may be a restriction, so everyone whom the ConfigMap names is locked")
		for _, entry := range p.entries {
			entry.lockUnreadable()
		}
		p.lockSubjectsIn(&yamltree.Node{Text: user + " " + strings.NewReplacer("[", " ", "]", " ", `"`, " ", "'", " ").Replace(stray.Text)})
	case config.Nearest(stray.Key, entryFields) != "":
		p.Warnf(at, "may belong to an entry, so the ConfigMap grants nothing")
		for _, entry := range p.entries {
			entry.void()
		}
	case restrictionWord.MatchString(stray.Text): // an entry, with its subject for a key
		p.lockNamed(stray.Key)
	}
}

// lockIfBuried handles an invalid field with restrictions inside it: another
// entry, or this entry's deny, that slipped to the right.
func (p *allowsParser) lockIfBuried(entry *Entry, field yamltree.Field) {
	restricts := func(f yamltree.Field) bool { return resemblesRestriction(f.Key) }
	for node := range (&yamltree.Node{Fields: []yamltree.Field{field}}).All() {
		for _, inner := range node.Fields {
			if !slices.ContainsFunc(inner.Value.Fields, restricts) {
				continue
			}
			entry.lockUnreadable()
			p.lockNamed(inner.Key)
		}
		for _, item := range node.Items {
			if slices.ContainsFunc(item.Fields, restricts) {
				entry.lockUnreadable()
			}
		}
	}
}

// lockNamed locks the subject that a word names. A bare name may be a group's
// that lost its prefix.
func (p *allowsParser) lockNamed(word string) {
	subject, err := ParseSubject(word)
	if err != nil {
		return
	}
	for _, subject := range slices.Compact([]Subject{subject, {Name: subject.Name, Group: true}}) {
		p.entries = append(p.entries, &Entry{ConfigMap: p.ConfigMap, Subject: subject, Locked: true, Unreadable: true})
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
