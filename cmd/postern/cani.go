package main

import (
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// questionFlags are those of a command that asks about access.
type questionFlags struct {
	clusterFlags
	query cli.Query
}

func (f *questionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.query.Listen, "listen", false, "ask about listening on the target with ssh -R")
	flags.StringVar(&f.query.At, "at", "", "ask about this `time`, such as 2027-01-31T18:00:00Z")
	flags.StringVar(&f.query.From, "from", "", "the client's `address`")
	flags.Var(&listFlag[netip.Addr]{&f.query.Resolved, catalog.ParseIP}, "resolves-to", "the `addresses` that the gateway's DNS gives for the target")
	flags.StringSliceVar(&f.query.Principals, "principals", nil, "the `names` in the user's certificate, besides the user's own")
	flags.StringVar(&f.query.Source.Dir, "dir", "", "read ConfigMaps from this `folder` instead of a cluster")
	flags.StringVar(&f.query.Source.SocketDir, "socket-dir", configmap.DefaultSocketDir, "with --dir, the gateway's socket `folder`")
	registerFacts(cmd, &f.query.Facts)
	f.clusterFlags.register(cmd)
	registerOutput(cmd, &f.query.Output)
}

func registerFacts(cmd *cobra.Command, files *[]string) {
	cmd.Flags().StringArrayVar(files, "facts", nil,
		"suppose these facts: `[NAME=]FILE` holds the YAML of facts.NAME, which never goes stale, or facts ConfigMaps; repeatable")
}

func (f *questionFlags) complete() error {
	f.query.Source.Cluster = f.cluster()
	if f.query.Source.Dir != "" && f.query.Source.Cluster.Named {
		return errDirAndCluster
	}
	return nil
}

func (f *questionFlags) completeUser(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if f.complete() != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return completeUser(cmd, args, f.query.Source)
}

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
			if err := f.complete(); err != nil {
				return err
			}
			return f.query.CanI(cmd.Context(), console(cmd), args[0], args[1])
		},
	}
	f.register(cmd)
	cmd.ValidArgsFunction = f.completeUser
	return cmd
}
