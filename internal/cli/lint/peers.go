package lint

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// checkPeerImports cannot know the names that an import with a * will want. Those give way to all others.
func (l *linter) checkPeerImports() {
	sources, wantedBy := l.ImportSources(), map[types.NamespacedName]string{}
	inFull := func(name types.NamespacedName) types.NamespacedName {
		return types.NamespacedName{Namespace: cmp.Or(name.Namespace, l.Settings.Services.Own), Name: name.Name}
	}
	for name, configMap := range sources.Taken {
		wantedBy[inFull(name)] = configMap
	}
	mayBeElsewhere := !l.kinds[configmap.Authorized] && !l.kinds[configmap.Peer] || l.KeysOf(access.AnyUser) != nil
	for _, f := range sources.Imports {
		if unknown := l.UnknownPeer(f.Peer); unknown != "" {
			l.add(f.ConfigMap, configmap.Place{Key: imports.PeerKey}, mayBeElsewhere, "%s", unknown)
		}
		switch name := inFull(f.Service); {
		case !f.Exact():
		case wantedBy[name] != "":
			l.add(f.ConfigMap, configmap.Place{}, false,
				"two imports want the Service %s: this one, and %s (give one another %s)", name, wantedBy[name], imports.NameKey)
		default:
			wantedBy[name] = f.ConfigMap
		}
	}
}
