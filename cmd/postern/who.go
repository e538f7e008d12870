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
		Long: `List what is open on every replica, with age and bytes. A gateway on this machine is asked through its
unix socket; one in a pod needs permission to exec there. Exits with 1 if a replica does not answer.`,
		Example: `  postern who -n postern
  postern who alice --dir ./config`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			who.Users = args
			return who.Run(cmd.Context(), console(cmd))
		},
	}
	cmd.Flags().StringVar(&who.Dir, "dir", "", "ask the gateways on this machine that run on this `folder`")
	cmd.Flags().BoolVar(&who.Local, "local", false, "ask every gateway on this machine, or in this pod")
	registerStateDir(cmd.Flags(), &who.StateDir)
	registerOutput(cmd, &who.Output)
	cmd.ValidArgsFunction = registerCluster(cmd, &who.Cluster).completeUser
	return cmd
}
