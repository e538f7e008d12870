package catalog

import (
	"slices"
	"testing"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAUserWhomLinkAdmittedIsAPeer(t *testing.T) {
	admit := func(user, pair string) configmap.Document {
		return configmap.Document{
			Name: user, Labels: map[string]string{"kind": string(configmap.Authorized), configmap.PairLabel: pair},
			Values: []configmap.Value{{Key: "user", Text: user}},
		}
	}
	c := Read([]configmap.Document{admit("alice", ""), admit("west", "1")}, configmap.Settings{LabelKey: "kind"})
	if got := c.Peers(); !slices.Equal(got, []string{"west"}) {
		t.Errorf("got %q", got)
	}
}
