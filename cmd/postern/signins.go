package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/cli"
)

func registerStateDir(flags *pflag.FlagSet, into *string) {
	flags.StringVar(into, "state-dir", "", "with --dir, the `folder` that holds the gateway's sign-ins and requests")
}

func newSignInsCommand() *cobra.Command {
	var signIns cli.SignIns
	cmd := &cobra.Command{
		Use:   "sign-ins [USER]",
		Short: "List the keys that are signed in",
		Long: `List the sign-ins of USER, in any letter case, or of everyone: the user, groups, issuer, subject and key, when
each began and ends, and the reason if it no longer admits. Exits with 1 if they cannot all be read.`,
		Example: `  postern sign-ins -n postern
  postern sign-ins alice@corp.example --dir ./config --state-dir ./state`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return signIns.Run(cmd.Context(), console(cmd), optional(args))
		},
	}
	cmd.Flags().StringVar(&signIns.Source.Dir, "dir", "", "read ConfigMaps from this `folder` instead of a cluster")
	registerStateDir(cmd.Flags(), &signIns.Source.StateDir)
	registerOutput(cmd, &signIns.Output)
	cmd.ValidArgsFunction = registerCluster(cmd, &signIns.Source.Cluster).completeUser
	return cmd
}
