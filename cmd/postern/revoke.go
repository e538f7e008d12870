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
		Short: "Remove a user's keys, grants and sign-ins, or some targets",
		Long: `Remove every key and grant of USER, or of group:NAME, from all ConfigMaps. With TARGET, --selector or
--group, remove only that. A TARGET covers every spelling of its Service, and svc/NAME[.NAMESPACE] with no
port covers all its ports. Nobody else's access changes, and no restriction is removed. It warns of
anything that still gives them access. Removing everything from a user also ends their sign-ins, in any
letter case. They can sign in again unless they are locked.`,
		Example: `  postern revoke alice --wait
  postern revoke alice postgres:5432
  postern revoke group:payments --selector access=dev --service-namespace payments
  postern revoke alice --group dba`,
		Args: takes(1, math.MaxInt),
	}
	cmd.Flags().StringSliceVar(&change.Groups, "group", nil, "remove the user from this `group`; repeatable")
	registerTargetChange(cmd, &change, cli.Change.Revoke)
	return cmd
}
