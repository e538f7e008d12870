package main

import (
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/amend"
)

func newRevokeCommand() *cobra.Command {
	var f changeFlags
	var groups []string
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
		RunE: func(cmd *cobra.Command, args []string) error {
			subject, err := access.ParseSubject(args[0])
			if err != nil {
				return err
			} else if subject.Group && groups != nil {
				return errors.New("a group is in no group")
			}
			return f.change(cmd, func(draft *amend.Draft) error {
				if len(args) == 1 && !cmd.Flags().Changed("group") {
					draft.RevokeAll(subject)
				}
				for _, group := range groups {
					draft.LeaveGroup(subject.Name, group)
				}
				for _, target := range args[1:] {
					if err := draft.RevokeTarget(subject, target); err != nil {
						return err
					}
				}
				return nil
			})
		},
	}
	cmd.Flags().StringSliceVar(&groups, "group", nil, "take the user out of this `group`; repeatable")
	f.register(cmd)
	return cmd
}
