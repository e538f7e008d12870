package main

import (
	"net/netip"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// registerSource adds the flags of a command that reads a cluster or a folder.
func registerSource(cmd *cobra.Command, source *cli.Source) *clusterFlags {
	flags := cmd.Flags()
	flags.StringVar(&source.Dir, "dir", "", "read ConfigMaps from this `folder` instead of a cluster")
	registerSocketDir(flags, &source.SocketDir)
	registerStateDir(flags, &source.StateDir)
	source.SearchList = localSearchList()
	return registerCluster(cmd, &source.Cluster)
}

func registerSocketDir(flags *pflag.FlagSet, into *string) {
	flags.StringVar(into, "socket-dir", configmap.DefaultSocketDir, "with --dir, the gateway's socket `folder`")
}

// registerQuery adds the flags of a command that asks about access.
func registerQuery(cmd *cobra.Command, query *cli.Query) *clusterFlags {
	flags := cmd.Flags()
	flags.BoolVar(&query.Listen, "listen", false, "ask about listening on the target with ssh -R")
	flags.Var(&listFlag[netip.Addr]{&query.Resolved, catalog.ParseIP}, "resolves-to", "the target's `addresses` in the gateway's DNS")
	flags.StringSliceVar(&query.Principals, "principals", nil, "the `names` in the user's certificate, besides the user's own")
	registerAssumptions(flags, &query.Assumptions)
	registerOutput(cmd, &query.Output)
	f := registerSource(cmd, &query.Source)
	f.assumed.registerAssumed(flags, "(default: those that selectors name)")
	return f
}

func registerAssumptions(flags *pflag.FlagSet, a *cli.Assumptions) {
	a.At = time.Now()
	flags.Func("at", "evaluate access at this `time`, such as 2027-01-31T18:00:00Z", func(text string) error {
		a.AtGiven = text != ""
		return parseInto(&a.At, access.ParseTime)(text)
	})
	flags.Func("from", "the client's `address`; an assertion may give its own", parseInto(&a.From, catalog.ParseIP))
	flags.StringArrayVar(&a.Facts, "facts", nil,
		"assume these facts: `[NAME=]FILE` holds the YAML of facts.NAME, which never goes stale, or facts ConfigMaps; repeatable")
}

func newCanICommand() *cobra.Command {
	var query cli.Query
	cmd := &cobra.Command{
		Use:   "can-i USER TARGET",
		Short: "Show whether a user may reach a target, and why",
		Long: `Ask the gateway's own decision code whether USER, with any of their keys or sign-ins, may reach TARGET. It
names the ConfigMap and pattern that decide, and whatever else the answer depends on. If the target needs
approval, it names the approval in force, or says that USER may ask. Exits with 0 for yes, 1 for no (also
if they may ask), and 2 on an error.`,
		Example: `  postern can-i alice postgres:5432
  postern can-i ann@corp.example postgres:5432 --groups dba
  postern can-i alice svc/web.shop:http
  postern can-i alice db.internal:5432 --resolves-to 10.2.0.7 --dir ./config`,
		Args:        takes(2, 2),
		Annotations: map[string]string{answersByStatus: "true"},
		RunE: func(cmd *cobra.Command, args []string) error {
			return query.CanI(cmd.Context(), console(cmd), args[0], args[1])
		},
	}
	cmd.Flags().StringSliceVar(&query.Groups, "groups", nil, "suppose that the user signs in with these `groups`; \"\" for none")
	cmd.ValidArgsFunction = registerQuery(cmd, &query).completeUserAndTargets(1)
	return cmd
}

func newWhoCanCommand() *cobra.Command {
	var query cli.Query
	cmd := &cobra.Command{
		Use:   "who-can TARGET",
		Short: "List the users who may reach a target",
		Long: `Ask the gateway's own decision code which users may reach TARGET, by any spelling of its Service. The user *
stands for anyone else who has a certificate from a trusted authority, or who signs in with a group. Those
who may only ask for TARGET are listed as "may ask".`,
		Example: "  postern who-can postgres:5432",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return query.WhoCan(cmd.Context(), console(cmd), args[0])
		},
	}
	cmd.ValidArgsFunction = registerQuery(cmd, &query).completeTarget
	return cmd
}
