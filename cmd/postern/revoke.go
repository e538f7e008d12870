package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newRevokeCommand() *cobra.Command {
	var change cli.Change
	cmd := &cobra.Command{
		Use:   "revoke USER [TARGET...]",
		Short: "Remove a user's keys and grants, or some targets",
		Long: `Remove every key and grant of USER, or of group:NAME, from all ConfigMaps. With TARGET or --group,
remove only that. Nobody else's access changes, and no restriction is removed. It warns of anything that
still gives them access.`,
		Example: `  postern revoke alice --wait
  postern revoke alice postgres:5432
  postern revoke alice --group dba`,
		Args: takes(1, math.MaxInt),
	}
	cmd.Flags().StringSliceVar(&change.Groups, "group", nil, "remove the user from this `group`; repeatable")
	registerChange(cmd, &change, cli.Change.Revoke)
	return cmd
}
