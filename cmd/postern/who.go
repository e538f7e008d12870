package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newWhoCommand() *cobra.Command {
	var who cli.Who
	cmd := &cobra.Command{
		Use:   "who [USER]",
		Short: "List the logins, listeners and streams that are open",
		Long: `List what is open on every replica, with age, bytes and ID. A gateway on this machine is asked through its
unix socket; one in a pod needs permission to exec there. Exits with 1 if a replica does not answer.`,
		Example: `  postern who -n postern
  postern who alice --dir ./config`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			who.Users = args
			return who.Run(cmd.Context(), console(cmd))
		},
	}
	registerStateDir(cmd.Flags(), &who.StateDir)
	registerOutput(cmd, &who.Output)
	cmd.ValidArgsFunction = registerGateways(cmd, &who.Gateways).completeUser
	return cmd
}

func registerGateways(cmd *cobra.Command, g *cli.Gateways) *clusterFlags {
	cmd.Flags().StringVar(&g.Dir, "dir", "", "ask the gateways on this machine that run on this `folder`")
	cmd.Flags().BoolVar(&g.Local, "local", false, "ask every gateway on this machine, or in this pod")
	return registerCluster(cmd, &g.Cluster)
}

func newDisconnectCommand() *cobra.Command {
	var disconnect cli.Disconnect
	cmd := &cobra.Command{
		Use:   "disconnect ID",
		Short: "Close one login, listener or stream, and revoke nothing",
		Long: `Close what postern who lists under ID, at whichever replica has it. A login takes its listeners and streams
with it. The user keeps their access, and may connect again at once. It returns when the replica has made
the cut, which the audit log records with your name and the reason. Exits with 1 if ID is not open.`,
		Example: `  postern disconnect Q7ZK2M4XW3AB-17 --reason "a query that blocks the migration"`,
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return disconnect.Run(cmd.Context(), console(cmd), args[0])
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	registerReason(flags, &disconnect.Reason)
	flags.StringVar(&disconnect.Author, "author", "", "the caller's `name`, which the command passes on to itself in a pod")
	_ = flags.MarkHidden("author")
	registerDryRun(flags, &disconnect.DryRun, "close nothing, and print what ID names")
	registerOutput(cmd, &disconnect.Output)
	registerGateways(cmd, &disconnect.Gateways)
	return cmd
}
