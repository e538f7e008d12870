package main

import (
	"errors"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newRevokeCommand() *cobra.Command {
	var change cli.Change
	var keys []string
	cmd := &cobra.Command{
		Use:   "revoke USER [TARGET...]",
		Short: "Remove all or some of a user's access, or revoke a leaked key",
		Long: `Remove every key and grant of USER, or of group:NAME, from all ConfigMaps. With TARGET, --selector or
--group, remove only that. A TARGET covers every spelling of its Service, and svc/NAME[.NAMESPACE] with no
port covers all its ports. Nobody else's access changes, and no restriction is removed. It warns of
anything that still gives them access. Removing everything from a user also ends their sign-ins, in any
letter case. They can sign in again unless they are locked. The user's requests and approvals for what is
revoked end too, also those under a group's entry.

With --key and no USER, refuse that key for everyone: under any name, inside a certificate, as a
certificate authority, and for signing in. It gets a ConfigMap of its own, with revoked_keys.`,
		Example: `  postern revoke alice --wait
  postern revoke alice postgres:5432
  postern revoke group:payments --selector access=dev --service-namespace payments
  postern revoke alice --group dba
  postern revoke --key leaked_id_ed25519 --wait`,
		Args: func(cmd *cobra.Command, args []string) error {
			narrowed := slices.ContainsFunc([]string{"group", "selector", "service-namespace", "ports"}, cmd.Flags().Changed)
			switch {
			case keys != nil && (len(args) > 0 || narrowed):
				return errors.New("--key revokes a key for everyone, so it takes no user, target or group (quote a line of ssh-keygen -l)")
			case keys != nil:
				return nil
			case change.Folder.Dir != "":
				return errors.New("--dir is only for --key (to revoke a user in a folder, edit its files)")
			}
			return takes(1, math.MaxInt)(cmd, args)
		},
	}
	cmd.Flags().StringSliceVar(&change.Groups, "group", nil, "remove the user from this `group`; repeatable")
	cmd.Flags().StringArrayVar(&keys, "key", nil,
		"revoke this `key`: a SHA256: fingerprint, or a file (- for standard input) with a public or private key or a certificate; repeatable")
	cmd.Flags().StringVar(&change.Folder.Dir, "dir", "", "with --key, write to this `folder` instead of a cluster")
	registerStateDir(cmd.Flags(), &change.Folder.StateDir)
	registerTargetChange(cmd, &change, cli.Change.Revoke)
	revokeSubject := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if keys != nil {
			return change.RevokeKeys(cmd.Context(), console(cmd), keys)
		}
		return revokeSubject(cmd, args)
	}
	return cmd
}
