package feed

import (
	"github.com/go-logr/logr"

	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// NewUnknownKinds returns a Follower that reports the ConfigMaps which carry the
// label but which no controller selects.
func NewUnknownKinds(labelKey string, source Source, state *enforce.State, log logr.Logger) *Follower {
	return New(Config{
		Kind: configmap.Unknown, Selector: configmap.Unknown.Selector(labelKey), Source: source, State: state, Log: log,
		Parser: catalog.Parser{Settings: configmap.Settings{LabelKey: labelKey}},
	})
}
