package cli

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/cli/cluster"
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
	// Namespace and LabelKey are used where no gateway is asked.
	Namespace, LabelKey string
}

func (c Cluster) snapshot(ctx context.Context) (*cluster.Installation, *cluster.Snapshot, error) {
	gateway, err := c.Connect()
	if err != nil {
		return nil, nil, err
	}
	snapshot, err := gateway.Snapshot(ctx)
	return gateway, snapshot, err
}

// A Source is where a command reads ConfigMaps: in Dir if that is set, and otherwise in the Cluster.
type Source struct {
	Cluster        Cluster
	Dir, SocketDir string
}

// read also names the source, for messages. It warns unless a gateway is known to read a cluster's ConfigMaps.
func (s Source) read(ctx context.Context, con Console) (c *catalog.Catalog, where string, err error) {
	if s.Dir != "" {
		c, err = s.readDir(ctx)
		return c, "the folder " + s.Dir, err
	}
	gateway, snapshot, err := s.Cluster.snapshot(ctx)
	if err != nil {
		return nil, "", err
	}
	warnOfDoubt(con, gateway, snapshot)
	c = catalog.FromConfigMaps(snapshot.ConfigMaps, snapshot.Settings)
	for _, r := range snapshot.Replicas {
		c.Table.Replicas = append(c.Table.Replicas, r.IPs...)
	}
	return c, gateway.Where(), nil
}

func (s Source) readDir(ctx context.Context) (*catalog.Catalog, error) {
	socketDir, err := filepath.Abs(s.SocketDir)
	if err != nil {
		return nil, err
	}
	docs, err := manifest.ReadFolder(ctx, s.Dir, s.Cluster.LabelKey)
	if err != nil {
		return nil, err
	}
	settings := configmap.Settings{LabelKey: s.Cluster.LabelKey, SocketDir: socketDir, ImportNamespaces: []string{imports.AnyNamespace}}
	return catalog.Read(docs, settings), nil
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
