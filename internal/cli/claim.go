package cli

import (
	"context"
	"os/user"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// claim returns what a write records of its caller. A change must not fail for lack of a name, so that only causes a warning.
func (w Writing) claim(ctx context.Context, con Console, gateway *cluster.Installation) configmap.Claim {
	author, err := gateway.Caller(ctx)
	if err != nil {
		con.warn("the audit log will not name you as the author: %v", err)
	}
	return configmap.Claim{Author: author, Reason: w.Reason}
}

// previewClaim returns what the manifests of a dry run say of their author. Without a reason they say nothing, so that those in Git do
// not change with whoever prints them. Without a cluster, when gateway is nil, the author is this machine's user.
func (w Writing) previewClaim(ctx context.Context, con Console, gateway *cluster.Installation) configmap.Claim {
	if w.Reason == "" || !w.DryRun {
		return configmap.Claim{}
	}
	if gateway != nil {
		return w.claim(ctx, con, gateway)
	}
	return w.localClaim()
}

// localClaim names this machine's user as the author.
func (w Writing) localClaim() configmap.Claim {
	claim := configmap.Claim{Reason: w.Reason}
	if local, err := user.Current(); err == nil {
		claim.Author = local.Username
	}
	return claim
}

// annotateManifest replaces the claim of a manifest that is printed or saved as a file.
func annotateManifest(cm *corev1.ConfigMap, claim configmap.Claim) {
	if claim != (configmap.Claim{}) {
		claim.Edit = catalog.DocumentOf(cm).Digest()
	}
	cm.Annotations = claim.Annotate(cm.Annotations)
}
