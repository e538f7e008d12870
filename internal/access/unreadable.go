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

// lockIfRestricting locks every user and group named in text that could not be
// read, if it mentions a restriction. It returns a remark for the error message.
func (p *allowsParser) lockIfRestricting(text string) string {
	text = strings.ReplaceAll(text, "\x00", "") // as in UTF-16
	if !restrictionWord.MatchString(text) {
		return ""
	}
	names := nameInText.FindAllString(text, -1)
	for _, name := range names {
		if bare := strings.TrimLeft(name, "-"); bare != name { // "-alice" for "- alice"
			names = append(names, bare)
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		p.lock(Subject{Name: name})
		p.lock(Subject{Name: name, Group: true})
	}
	return "; it mentions a restriction, so every user and group named in it is locked"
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
			if subject, err := ParseSubject(inner.Key); err == nil {
				p.lock(subject)
			}
		}
		for _, item := range node.Items {
			if slices.ContainsFunc(item.Fields, restricts) {
				entry.lockUnreadable()
			}
		}
	}
}

func (p *allowsParser) lock(subject Subject) {
	p.entries = append(p.entries, &Entry{ConfigMap: p.ConfigMap, Subject: subject, Locked: true, Unreadable: true})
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
