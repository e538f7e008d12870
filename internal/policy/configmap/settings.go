package configmap

import (
	"time"

	"github.com/postern-dev/postern/internal/policy/service"
)

// Settings are the gateway's flags that affect what its ConfigMaps mean. Replicas
// report them, so that the command line reads ConfigMaps as the gateway does.
type Settings struct {
	LabelKey         string              `json:"labelKey"`
	SocketDir        string              `json:"socketDir"`
	IdentityFiles    []string            `json:"identityFiles,omitempty"`
	HubPins          map[string][]string `json:"hubPins,omitempty"`
	AcceptAnyHostKey bool                `json:"acceptAnyHostKey,omitempty"`
	FactsLifetime    time.Duration       `json:"factsLifetime,omitempty"`
	Limits           Limits              `json:"limits,omitzero"`
	Namespace        string              `json:"namespace,omitempty"`
	ImportNamespaces []string            `json:"importNamespaces,omitempty"`
	Services         service.Scope       `json:"services,omitzero"`
}
