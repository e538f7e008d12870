package feed

import (
	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/live"
)

// NewUnknownKinds returns a Follower that reports the ConfigMaps which carry the
// label but which no controller selects.
func NewUnknownKinds(labelKey string, source Source, state *live.State, log logr.Logger) *Follower {
	return New(Config{
		Kind: config.Unknown, Selector: config.Unknown.Selector(labelKey), Source: source, State: state, Log: log,
		Enforce: func(batch Batch) Problems {
			problems := Problems{}
			for name, doc := range batch {
				if doc != nil {
					problems[name] = []config.Problem{config.UnknownKind(name, labelKey, doc.Labels[labelKey])}
				}
			}
			return problems
		},
	})
}
