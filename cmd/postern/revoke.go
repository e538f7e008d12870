package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/access"
)

func newRevokeCommand() *cobra.Command {
	var f changeFlags
	var revocation edit.Revocation
	cmd := &cobra.Command{
		Use:   "revoke USER [TARGET...]",
		Short: "Take away a user's keys and grants, or some targets",
		Long: `Take every key and grant from USER, or group:NAME, in whichever ConfigMap it stands. With TARGET
or --group, take only that. Nobody else's share changes, and no restriction is removed. It warns of
whatever still lets them in.`,
		Example: `  postern revoke alice --wait
  postern revoke alice postgres:5432
  postern revoke alice --group dba`,
		Args: takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if revocation.Subject, err = access.ParseSubject(args[0]); err != nil {
				return err
			}
			if len(args) > 1 {
				revocation.Targets = args[1:]
			}
			return f.change().Revoke(cmd.Context(), console(cmd), revocation)
		},
	}
	cmd.Flags().StringSliceVar(&revocation.Groups, "group", nil, "take the user out of this `group`; repeatable")
	f.register(cmd)
	return cmd
}
