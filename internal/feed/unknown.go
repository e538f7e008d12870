package feed

import (
	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/catalog"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/live"
)

// NewUnknownKinds returns a Follower that reports the ConfigMaps which carry the
// label but which no controller selects.
func NewUnknownKinds(labelKey string, source Source, state *live.State, log logr.Logger) *Follower {
	return New(Config{
		Kind: config.Unknown, Selector: config.Unknown.Selector(labelKey), Source: source, State: state, Log: log,
		Parser: catalog.Parser{Settings: config.Settings{LabelKey: labelKey}},
	})
}
