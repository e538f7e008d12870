package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newLockCommand() *cobra.Command {
	var change cli.Change
	cmd := &cobra.Command{
		Use:   "lock USER",
		Short: "Block a user, whatever grants them access",
		Long: `Refuse every login of USER, or of group:NAME, and close those that are open. The lock is a ConfigMap of
its own, so it holds even if Argo CD or Flux restores a grant. It fails if no gateway would read the lock.`,
		Example: "  postern lock mallory --wait",
		Args:    takes(1, 1),
	}
	cmd.Flags().BoolVar(&change.Force, "force", false, "write the lock even if no gateway would read it now")
	registerChange(cmd, &change, cli.Change.Lock)
	return cmd
}

func newUnlockCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "unlock USER",
		Short:   "Undo lock",
		Long:    "Delete the ConfigMap that lock wrote. It fails if another ConfigMap still locks USER.",
		Example: "  postern unlock mallory",
		Args:    takes(1, 1),
	}
	registerChange(cmd, &cli.Change{}, cli.Change.Unlock)
	return cmd
}
