package edit

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/postern-dev/postern/internal/policy/access"
)

// withoutGrants edits the text of an allows ConfigMap. It returns "" if no entry is left.
func withoutGrants(text string, subject access.Subject, drop func(action access.Action, pattern string) bool) string {
	return editFields(text, subject.String(), func(entry *yaml.Node) (changed, keep bool) {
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
	drop    func(access.Action, string) bool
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
		if action, scheme, isChannel := access.FerryChannel(key); isChannel {
			e.editChannel(value, action, scheme)
			grants = grants || len(value.Content) > 0
			return len(value.Content) > 0
		}
		return true
	})
	if !grants { // these fields apply only to grants
		filterFields(entry, func(key string, _ *yaml.Node) bool { return key != "expires" && key != "not_before" && key != "when" })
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
		dropped := key == "default" && (emptied || e.drop(action, "*:*"))
		e.changed = e.changed || dropped
		return !dropped
	})
}

func (e *editor) keepsPatterns(list *yaml.Node, action access.Action, scheme string) bool {
	dropped := func(item *yaml.Node) bool {
		pattern := strings.TrimSpace(item.Value)
		if !strings.Contains(pattern, "://") {
			pattern = scheme + pattern
		}
		drop := item.Kind == yaml.ScalarNode && e.drop(action, pattern)
		e.changed = e.changed || drop
		return drop
	}
	if list.Kind != yaml.SequenceNode {
		return !dropped(list)
	}
	list.Content = slices.DeleteFunc(list.Content, dropped)
	return len(list.Content) > 0
}
