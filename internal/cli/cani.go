package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/catalog"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/manifest"
)

// questionFlags are those of a command that asks about access.
type questionFlags struct {
	clusterFlags
	dir, socketDir string
	output         outputFormat

	listen   bool
	at, from string
	resolved []netip.Addr
	facts    factFiles

	principals []string
	where      string // that the ConfigMaps were read from
}

func (f *questionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.listen, "listen", false, "ask about listening on the target with ssh -R")
	flags.StringVar(&f.at, "at", "", "ask about this `time`, such as 2027-01-31T18:00:00Z")
	flags.StringVar(&f.from, "from", "", "the client's `address`")
	flags.Var(&listFlag[netip.Addr]{&f.resolved, catalog.ParseIP}, "resolves-to", "the `addresses` that the gateway's DNS gives for the target")
	flags.StringSliceVar(&f.principals, "principals", nil, "the `names` in the user's certificate, besides the user's own")
	flags.StringVar(&f.dir, "dir", "", "read ConfigMaps from this `folder` instead of a cluster")
	flags.StringVar(&f.socketDir, "socket-dir", config.DefaultSocketDir, "with --dir, the gateway's socket `folder`")
	f.facts.register(cmd)
	f.clusterFlags.register(cmd)
	f.output.register(cmd)
}

// questionAt reads --at and --from, either of which may be empty.
func questionAt(at, from string) (q catalog.Question, err error) {
	if q.At = time.Now(); at != "" {
		if q.At, err = access.ParseTime(at); err != nil {
			return q, fmt.Errorf("--at: %w", err)
		}
	}
	if from != "" {
		if q.Source, err = catalog.ParseIP(from); err != nil {
			return q, fmt.Errorf("--from: %w", err)
		}
	}
	return q, nil
}

func (f *questionFlags) prepare(cmd *cobra.Command, target string) (*catalog.Catalog, catalog.Question, error) {
	q, err := questionAt(f.at, f.from)
	if err != nil {
		return nil, q, err
	}
	q.Resolved, q.Principals = f.resolved, f.principals
	if err := q.SetTarget(target, f.listen); err != nil {
		return nil, q, err
	}
	c, err := f.read(cmd)
	if err != nil {
		return nil, q, err
	}
	for _, item := range c.Items {
		first := slices.IndexFunc(item.Problems, func(p config.Problem) bool { return !p.Warning })
		if item.Kind != config.Rules && item.Kind != config.Service && first >= 0 {
			warn(cmd, "%s", item.Problems[first])
		}
	}
	return c, q, f.facts.suppose(cmd, c)
}

func (f *questionFlags) read(cmd *cobra.Command) (*catalog.Catalog, error) {
	if f.dir == "" {
		gateway, snapshot, err := f.snapshot(cmd.Context())
		if err != nil {
			return nil, err
		}
		f.where = gateway.Where()
		if doubt := gateway.Doubt(snapshot); doubt != nil {
			warn(cmd, "%v", doubt)
		}
		c := catalog.FromConfigMaps(snapshot.ConfigMaps, snapshot.Settings)
		for _, r := range snapshot.Replicas {
			c.Table.Replicas = append(c.Table.Replicas, r.IPs...)
		}
		return c, nil
	}
	if f.kubeconfig+f.context != "" {
		return nil, errDirAndCluster
	}
	socketDir, err := filepath.Abs(f.socketDir)
	if err != nil {
		return nil, err
	}
	f.where = "the folder " + f.dir
	scanner := manifest.NewScanner(f.dir, string(f.labelKey))
	if _, err := scanner.Scan(cmd.Context(), func(string) {}); err != nil {
		return nil, err
	}
	return catalog.Read(scanner.ConfigMaps(), config.Settings{LabelKey: string(f.labelKey), SocketDir: socketDir, ImportNamespaces: []string{"*"}}), nil
}

func (f *questionFlags) completeUser(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if f.dir == "" || len(args) > 0 {
		return f.clusterFlags.completeUser(cmd, args, prefix)
	}
	var users []string
	if c, err := f.read(cmd); err == nil {
		users = slices.DeleteFunc(c.Users(), func(user string) bool { return user == access.AnyUser })
	}
	return users, cobra.ShellCompDirectiveNoFileComp
}

var errDirAndCluster = errors.New("--dir stands in for a cluster, so it cannot go with --kubeconfig or --context")

func newCanICommand() *cobra.Command {
	var f questionFlags
	cmd := &cobra.Command{
		Use:   "can-i USER TARGET",
		Short: "Tell whether a user may reach a target, and why",
		Long: `Ask the gateway's own decision code whether USER, with any of their keys, may reach TARGET. It names
the ConfigMap and pattern that decide, and whatever else the answer depends on. Exits with 0 for yes,
1 for no, and 2 on an error.`,
		Example: `  postern can-i alice postgres:5432
  postern can-i alice db.internal:5432 --resolves-to 10.2.0.7 --dir ./config`,
		Args:        takes(2, 2),
		Annotations: map[string]string{answersByStatus: "true"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := access.CheckName(args[0]); err != nil {
				return err
			}
			c, q, err := f.prepare(cmd, args[1])
			if err != nil {
				return err
			}
			q.User = args[0]
			answer := c.Ask(q)
			if unknown := c.Unknown(access.Subject{Name: q.User}, f.where); unknown != "" && !answer.Allowed {
				warn(cmd, "%s", unknown)
			}
			if f.output != "" {
				err = printData(cmd.OutOrStdout(), f.output, answer)
			} else {
				printAnswer(cmd, answer)
			}
			if !answer.Allowed {
				return cmp.Or(err, errNo)
			}
			return err
		},
	}
	f.register(cmd)
	cmd.ValidArgsFunction = f.completeUser
	return cmd
}

func printAnswer(cmd *cobra.Command, a catalog.Answer) {
	yes := "yes"
	if a.Principals != nil {
		yes = "yes, with the principal " + strings.Join(a.Principals, " or ")
	}
	switch out := cmd.OutOrStdout(); {
	case a.Allowed && a.Until.IsZero():
		say(out, "%s: %s grants %q to %s", yes, a.ConfigMap, a.Pattern, a.Subject)
	case a.Allowed:
		say(out, "%s: %s grants %q to %s, until %s", yes, a.ConfigMap, a.Pattern, a.Subject, a.Until.Format(time.RFC3339))
	case !strings.Contains(a.Reason, a.ConfigMap):
		say(out, "no: %s (see %s)", a.Reason, a.ConfigMap)
	default:
		say(out, "no: %s", a.Reason)
	}
	if a.When != "" {
		say(cmd.OutOrStdout(), "its condition: %s", strings.Join(strings.Fields(a.When), " "))
	}
	for _, unknown := range a.Depends {
		say(cmd.OutOrStdout(), "it depends on %s", unknown)
	}
}
