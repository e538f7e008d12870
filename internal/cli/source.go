package cli

import (
	"context"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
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
	// ClusterDomain and ServiceNamespaces are the gateway's settings, for when no replica reports them.
	ClusterDomain     string
	ServiceNamespaces []string
}

func (c Cluster) snapshot(ctx context.Context) (*cluster.Snapshot, error) {
	gateway, err := c.Connect()
	if err != nil {
		return nil, err
	}
	return gateway.Snapshot(ctx)
}

// A serviceInterest says which Services a command needs besides those of the followed namespaces.
type serviceInterest struct {
	targets []string
	// selected is the namespace of a selector that the command was given, or service.AnyNamespace for as many as can be listed.
	selected string
}

// readServices adds Services to a snapshot. If no replica reports which namespaces are followed and no flag says so, it takes those that
// selectors name, so that an answer errs towards showing access.
func (c Cluster) readServices(ctx context.Context, con Console, snapshot *cluster.Snapshot, interest serviceInterest) {
	selected := catalog.FromConfigMaps(snapshot.ConfigMaps, snapshot.Settings).SelectedNamespaces()
	if interest.selected != "" {
		selected = append(selected, interest.selected)
	}
	switch {
	case snapshot.ScopeAssumed && c.ServiceNamespaces != nil:
		snapshot.Settings.Services = catalog.PodScope(snapshot.Settings.Namespace, c.ClusterDomain, c.ServiceNamespaces)
	case snapshot.ScopeAssumed:
		snapshot.Settings.Services = catalog.PodScope(snapshot.Settings.Namespace, c.ClusterDomain, selected)
	case c.ClusterDomain != "" || c.ServiceNamespaces != nil:
		con.warn("--cluster-domain and --service-namespaces are ignored, because the gateway reports its own")
	}
	selected = slices.DeleteFunc(slices.Clone(selected), func(namespace string) bool {
		return namespace != interest.selected && !snapshot.Settings.Services.Follows(namespace)
	})
	con.warnOf(snapshot.ReadServices(ctx, slices.Concat(selected, catalog.NamespacesIn(interest.targets, snapshot.Settings))))
}

func (c Cluster) draft(snapshot *cluster.Snapshot) *edit.Draft {
	draft := edit.NewDraft(snapshot.ConfigMaps, snapshot.Settings, time.Now())
	draft.Location = edit.Location{Name: snapshot.Gateway.Where(), Flags: c.Flags}
	draft.Inventory = snapshot.Inventory
	return draft
}

// A Source is where a command reads ConfigMaps: in Dir if that is set, and otherwise in the Cluster.
type Source struct {
	Cluster        Cluster
	Dir, SocketDir string
	// StateDir holds the sign-ins and the requests of a gateway on Dir.
	StateDir string
	// SearchList is that of this machine's resolver, which a gateway on Dir would use.
	SearchList []string

	// alwaysReadRecords reads the sign-ins and the requests even if no ConfigMap gives them any effect.
	alwaysReadRecords bool
}

// folderSettings are those of a gateway on Dir.
func (s Source) folderSettings() (settings configmap.Settings, err error) {
	settings = configmap.Settings{LabelKey: s.Cluster.LabelKey, ImportNamespaces: []string{imports.AnyNamespace}}
	settings.Services = service.NewScope(s.Cluster.ClusterDomain, s.SearchList)
	settings.Namespace = settings.Services.Names().Local()
	settings.SocketDir, err = filepath.Abs(s.SocketDir)
	return settings, err
}

// read returns the catalog, and the name of the source for messages. For a cluster, it warns unless a gateway is known to read the
// ConfigMaps. It reads no Services if interest is nil.
func (s Source) read(ctx context.Context, con Console, interest *serviceInterest) (c *catalog.Catalog, where string, err error) {
	if s.Dir != "" {
		settings, err := s.folderSettings()
		if err != nil {
			return nil, "", err
		}
		docs, err := manifest.ReadFolder(ctx, s.Dir, settings.LabelKey)
		c = catalog.Read(docs, settings)
		if c.HasIssuer() || c.HasOffers() || s.alwaysReadRecords {
			c.SetInventory(catalog.Inventory{SignIns: readStateDir(s.StateDir)})
		}
		return c, "the folder " + s.Dir, err
	}
	snapshot, err := s.Cluster.snapshot(ctx)
	if err != nil {
		return nil, "", err
	}
	con.warnOf(snapshot.CheckWorking())
	if interest != nil {
		s.Cluster.readServices(ctx, con, snapshot, *interest)
	} else {
		con.warnOf(snapshot.ReadOffers(ctx))
	}
	if s.alwaysReadRecords || snapshot.UsesRecords() {
		snapshot.ReadSignIns(ctx)
	}
	c = snapshot.Catalog()
	if old := snapshot.Inventory.FirstRelease; old != nil && c.Settings.Services.Domain != "" {
		con.warn("the answer does not hold for the replicas of the first release, which know no Services: %s", strings.Join(old, ", "))
	}
	return c, snapshot.Gateway.Where(), nil
}

const completionTimeout = 3 * time.Second

// Users returns names for a shell's completion, or none if they cannot be read quickly.
func (s Source) Users(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	c, _, err := s.read(ctx, Console{Err: io.Discard}, nil)
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(c.Users(), func(user string) bool { return user == access.AnyUser })
}

// Targets returns the ports of Services for a shell's completion, or none if they cannot be read quickly.
func (s Source) Targets(ctx context.Context, typed string) []string {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	host, _, _ := strings.Cut(typed, ":")
	c, _, err := s.read(ctx, Console{Err: io.Discard}, &serviceInterest{targets: []string{host}, selected: service.AnyNamespace})
	if err != nil {
		return nil
	}
	return c.CompleteTarget(typed)
}
