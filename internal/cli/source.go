package cli

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// A Cluster is how a command finds a gateway.
type Cluster struct {
	Connect func() (*cluster.Installation, error)
	// Named is set if the operator chose the kubeconfig or the context.
	Named bool
	// Flags are those that another command needs to find the same gateway.
	Flags []string
	// Namespace and LabelKey are used when the command works without a cluster.
	Namespace, LabelKey string
}

func (c Cluster) snapshot(ctx context.Context) (*cluster.Snapshot, error) {
	gateway, err := c.Connect()
	if err != nil {
		return nil, err
	}
	return gateway.Snapshot(ctx)
}

func (c Cluster) draft(snapshot *cluster.Snapshot) *edit.Draft {
	draft := edit.NewDraft(snapshot.ConfigMaps, snapshot.Settings, time.Now())
	draft.Location = edit.Location{Name: snapshot.Gateway.Where(), Flags: c.Flags}
	return draft
}

// A Source is where a command reads ConfigMaps: in Dir if that is set, and otherwise in the Cluster.
type Source struct {
	Cluster        Cluster
	Dir, SocketDir string
}

// read returns the catalog, and the name of the source for messages. For a cluster, it warns unless a gateway is known to read the
// ConfigMaps.
func (s Source) read(ctx context.Context, con Console) (c *catalog.Catalog, where string, err error) {
	if s.Dir != "" {
		settings := configmap.Settings{LabelKey: s.Cluster.LabelKey, ImportNamespaces: []string{imports.AnyNamespace}}
		if settings.SocketDir, err = filepath.Abs(s.SocketDir); err != nil {
			return nil, "", err
		}
		docs, err := manifest.ReadFolder(ctx, s.Dir, settings.LabelKey)
		return catalog.Read(docs, settings), "the folder " + s.Dir, err
	}
	snapshot, err := s.Cluster.snapshot(ctx)
	if err != nil {
		return nil, "", err
	}
	con.warnOf(snapshot.CheckWorking())
	c = catalog.FromConfigMaps(snapshot.ConfigMaps, snapshot.Settings)
	for _, r := range snapshot.Replicas {
		c.Table.Replicas = append(c.Table.Replicas, r.IPs...)
	}
	return c, snapshot.Gateway.Where(), nil
}

// Users returns names for a shell's completion, or none if they cannot be read quickly.
func (s Source) Users(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	c, _, err := s.read(ctx, Console{Err: io.Discard})
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(c.Users(), func(user string) bool { return user == access.AnyUser })
}
