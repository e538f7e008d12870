package cluster

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/cli/lint"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// portLosers returns the cause for each ConfigMap that has lost a port to another, and for the import of each link whose rule has. If the
// replicas do not say which of two has lost, both count.
func (s *Snapshot) portLosers(c *catalog.Catalog, conflicts []lint.PortConflict) map[string]string {
	losers := map[string]string{}
	lose := func(conflict lint.PortConflict) {
		losers[conflict.ConfigMap] = conflict.Problem().Detail()
		link := c.LinkOf(conflict.ConfigMap)
		if link == "" || !conflict.Local || c.Item(conflict.ConfigMap).Kind != configmap.Rules {
			return
		}
		for _, item := range c.Items {
			leadsThere := func(port discovery.Port) bool { return port.TargetPort == conflict.Port }
			if item.Import != nil && c.LinkOf(item.Name) == link && slices.ContainsFunc(item.Import.Ports, leadsThere) {
				losers[item.Name] = fmt.Sprintf("its rule in %s and one in %s both listen on targetPort %d (undo the link, and make it again)",
					conflict.ConfigMap, conflict.Rival, conflict.Port)
			}
		}
	}
	for _, conflict := range conflicts {
		fails, rivalFails := s.failsAt(conflict.ConfigMap, conflict.Port), s.failsAt(conflict.Rival, conflict.Port)
		if conflict.Certain || fails || !rivalFails {
			lose(conflict)
		}
		if !conflict.Certain && (rivalFails || !fails) {
			lose(conflict.Reversed())
		}
	}
	return losers
}

// failsAt reports whether a replica has a failure of a ConfigMap that names a port. With port 0, any failure counts.
func (s *Snapshot) failsAt(configMap string, port uint16) bool {
	return slices.ContainsFunc(s.Replicas, func(r Replica) bool {
		return slices.ContainsFunc(r.Failures, func(f configmap.Problem) bool {
			return f.ConfigMap == configMap && (port == 0 || strings.Contains(f.Cause, fmt.Sprint(port)))
		})
	})
}
