package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newPruneCommand() *cobra.Command {
	var change cli.Change
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Remove the grants that have expired",
		Long: `Remove every expired grant, and delete the ConfigMaps that this empties. Nobody's access changes: keys stay,
and so do the deny and the lock of an expired entry, which never expire. Other entries keep their comments
and formatting. It leaves an invalid ConfigMap alone, and warns of one that Argo CD or Flux may restore.`,
		Example: `  postern prune --dry-run
  postern prune --dir ./config`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return change.Prune(cmd.Context(), console(cmd)) },
	}
	cmd.Flags().StringVar(&change.Folder.Dir, "dir", "", "edit the files in this `folder` instead of a cluster")
	registerSocketDir(cmd.Flags(), &change.Folder.SocketDir)
	registerChangeFlags(cmd, &change)
	return cmd
}
