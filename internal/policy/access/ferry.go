package access

import (
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

// A ferryChannel is ferry's spelling of dial or listen: one field for each type
// of SSH channel.
type ferryChannel struct {
	action Action
	scheme string // the scheme that ferry omits from the patterns
}

var ferryChannels = map[string]ferryChannel{
	"direct-tcpip":        {Dial, ""},
	"direct-streamlocal":  {Dial, address.SocketScheme},
	"tcpip-forward":       {Listen, ""},
	"streamlocal-forward": {Listen, address.SocketScheme},
}

// FerryChannel reports whether a field is one of ferry's, and returns the action and scheme of its patterns.
func FerryChannel(field string) (action Action, scheme string, ok bool) {
	channel, ok := ferryChannels[field]
	return channel.action, channel.scheme, ok
}

func (p *allowsParser) parseFerryChannel(entry *Entry, path string, node *yamltree.Node, channel ferryChannel) {
	var grants []Pattern
	var byDefault, listed bool
	for _, field := range p.fields(entry, path, node) {
		switch path := path + "." + field.Key; field.Key {
		case "allows":
			grants = append(grants, p.patterns(path, field.Value, channel.action, channel.scheme)...)
			listed = listed || len(field.Value.Elements()) > 0
		case "blocks":
			p.parseDeny(entry, path, field.Value, channel.scheme)
			listed = listed || len(field.Value.Elements()) > 0
		case "default":
			var ok bool
			if byDefault, ok = field.Value.Bool(); !ok {
				p.Errorf(p.at(field.Line, path), "expected true or false")
			}
		default:
			p.unknownField(entry, path, field, []string{"allows", "blocks", "default"})
			p.lockIfNested(entry, field)
		}
	}
	if byDefault && (listed || channel.scheme != "") {
		p.Warnf(p.at(node.Line, path+".default"), "grants nothing: it counts only for TCP, and only without allows and blocks")
	} else if byDefault {
		grants = []Pattern{{Text: "*:*", low: 1, high: 65535}}
	}
	if channel.action == Listen {
		entry.Listen = append(entry.Listen, grants...)
	} else {
		entry.Dial = append(entry.Dial, grants...)
	}
}
