// Package lint finds what is wrong in a set of ConfigMaps, with the parsers that
// the gateway uses. It does no I/O.
package lint

import (
	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/imports"
	"github.com/postern-dev/postern/internal/rule"
)

// Options are the settings of the gateway that the ConfigMaps are for.
type Options struct {
	LabelKey string
	Rules    rule.Options
	Imports  imports.Options
}

// Check returns the problems of each ConfigMap.
func Check(docs []config.Document, options Options) []config.Problem {
	var all []config.Problem
	for _, doc := range docs {
		var problems []config.Problem
		switch label := doc.Labels[options.LabelKey]; {
		case doc.Empty():
		case doc.IsFacts():
			problems = append(problems, config.ReservedName(doc.Name))
		case config.KindOf(label) == config.Authorized:
			_, problems = access.ParseAuthorized(doc)
		case config.KindOf(label) == config.Allows:
			_, problems = access.ParseAllows(doc, options.Rules.SocketDir)
		case config.KindOf(label) == config.Rules:
			_, problems = rule.Parse(doc, &options.Rules)
		case config.KindOf(label) == config.Service:
			_, problems = imports.Parse(doc, options.Imports)
		case config.KindOf(label) == config.Unknown:
			problems = append(problems, config.UnknownKind(doc.Name, options.LabelKey, label))
		}
		all = append(all, problems...)
	}
	return all
}
