package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/access"
	"github.com/postern-dev/postern/internal/amend"
)

func newLockCommand() *cobra.Command {
	f := &changeFlags{standsAlone: true, needsGateway: true}
	cmd := withSubject(f, (*amend.Draft).Lock, &cobra.Command{
		Use:   "lock USER",
		Short: "Shut a user out, whatever grants them access",
		Long: `Stop every login of USER, or of group:NAME, and cut those that are open. The lock is a ConfigMap of
its own, so it holds even where Argo CD or Flux would put a grant back. It fails if no gateway would
read it.`,
		Example: "  postern lock mallory --wait",
	})
	cmd.Flags().BoolVar(&f.force, "force", false, "write the lock even if no gateway would read it now")
	return cmd
}

func newUnlockCommand() *cobra.Command {
	return withSubject(&changeFlags{}, (*amend.Draft).Unlock, &cobra.Command{
		Use:     "unlock USER",
		Short:   "Undo lock",
		Long:    "Delete the ConfigMap that lock wrote. It fails if another still locks USER.",
		Example: "  postern unlock mallory",
	})
}

func withSubject(f *changeFlags, amendment func(*amend.Draft, access.Subject), cmd *cobra.Command) *cobra.Command {
	cmd.Args = takes(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		subject, err := access.ParseSubject(args[0])
		if err != nil {
			return err
		}
		return f.change(cmd, func(draft *amend.Draft) error { amendment(draft, subject); return nil })
	}
	f.register(cmd)
	return cmd
}
