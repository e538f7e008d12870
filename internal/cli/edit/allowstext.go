package edit

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A removal says which grants to remove.
type removal struct {
	pattern   func(action access.Action, text string) bool
	selection func(Selection) bool
}

var everyGrant = removal{func(access.Action, string) bool { return true }, func(Selection) bool { return true }}

// withoutGrants edits the text of an allows ConfigMap. It returns "" if no entry is left.
func withoutGrants(text string, subject access.Subject, drop removal) string {
	return withoutGrantsOf(text, func(key string) bool { return key == subject.String() }, drop)
}

// withoutGrantsOf is withoutGrants for several subjects.
func withoutGrantsOf(text string, isSubject func(key string) bool, drop removal) string {
	return editFields(text, isSubject, func(entry *yaml.Node) (changed, keep bool) {
		e := editor{drop: drop}
		keep = e.keepsEntry(entry)
		return e.changed, keep
	})
}

func filterFields(mapping *yaml.Node, keep func(key string, value *yaml.Node) bool) {
	if mapping.Kind != yaml.MappingNode {
		return
	}
	var kept []*yaml.Node
	for field := range slices.Chunk(mapping.Content, 2) {
		if keep(field[0].Value, field[1]) {
			kept = append(kept, field...)
		}
	}
	mapping.Content = kept
}

type editor struct {
	drop    removal
	changed bool
}

func (e *editor) keepsEntry(entry *yaml.Node) bool {
	grants := false
	filterFields(entry, func(key string, value *yaml.Node) bool {
		if action := access.Action(key); action == access.Dial || action == access.Listen {
			keep := e.keepsPatterns(value, action, "")
			grants = grants || keep
			return keep
		}
		if key == access.ServicesField {
			keep := e.keepsSelections(value)
			grants = grants || keep
			return keep
		}
		if action, scheme, isChannel := access.FerryChannel(key); isChannel {
			e.editChannel(value, action, scheme)
			grants = grants || len(value.Content) > 0
			return len(value.Content) > 0
		}
		return true
	})
	if !grants { // these fields apply only to grants
		filterFields(entry, func(key string, _ *yaml.Node) bool {
			return !slices.Contains([]string{"expires", "not_before", "when", access.ApprovalField}, key)
		})
	}
	return entry.Kind != yaml.MappingNode || len(entry.Content) > 0
}

// editChannel removes default together with the last item of allows, because default alone would grant everything.
func (e *editor) editChannel(channel *yaml.Node, action access.Action, scheme string) {
	emptied := false
	filterFields(channel, func(key string, value *yaml.Node) bool {
		if listed := value.Kind == yaml.ScalarNode && value.Value != "" || len(value.Content) > 0; key == "allows" && listed {
			emptied = !e.keepsPatterns(value, action, scheme)
			return !emptied
		}
		return true
	})
	filterFields(channel, func(key string, _ *yaml.Node) bool {
		dropped := key == "default" && (emptied || e.drop.pattern(action, "*:*"))
		e.changed = e.changed || dropped
		return !dropped
	})
}

func (e *editor) keepsPatterns(list *yaml.Node, action access.Action, scheme string) bool {
	return e.keepsItems(list, func(item *yaml.Node) bool {
		pattern := strings.TrimSpace(item.Value)
		if !strings.Contains(pattern, "://") {
			pattern = scheme + pattern
		}
		return item.Kind == yaml.ScalarNode && e.drop.pattern(action, pattern)
	})
}

func (e *editor) keepsSelections(list *yaml.Node) bool {
	return e.keepsItems(list, func(item *yaml.Node) bool {
		var s Selection
		filterFields(item, func(key string, value *yaml.Node) bool {
			switch text := strings.TrimSpace(value.Value); {
			case key == "namespace":
				s.Namespace = text
			case key == "selector":
				s.Selector = text
			case key == "ports" && value.Kind == yaml.ScalarNode:
				s.Ports = []string{text}
			case key == "ports":
				for _, port := range value.Content {
					s.Ports = append(s.Ports, strings.TrimSpace(port.Value))
				}
			}
			return true
		})
		return e.drop.selection(s)
	})
}

// keepsItems removes items from a list, which may be written as its only item, and reports whether any is left.
func (e *editor) keepsItems(list *yaml.Node, unwanted func(item *yaml.Node) bool) bool {
	dropped := func(item *yaml.Node) bool {
		drop := unwanted(item)
		e.changed = e.changed || drop
		return drop
	}
	if list.Kind != yaml.SequenceNode {
		return !dropped(list)
	}
	list.Content = slices.DeleteFunc(list.Content, dropped)
	return len(list.Content) > 0
}
