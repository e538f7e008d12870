package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/access"
)

func newLockCommand() *cobra.Command {
	f := &changeFlags{}
	cmd := withSubject(f, cli.Change.Lock, &cobra.Command{
		Use:   "lock USER",
		Short: "Shut a user out, whatever grants them access",
		Long: `Stop every login of USER, or of group:NAME, and cut those that are open. The lock is a ConfigMap of
its own, so it holds even where Argo CD or Flux would put a grant back. It fails if no gateway would
read it.`,
		Example: "  postern lock mallory --wait",
	})
	cmd.Flags().BoolVar(&f.options.Force, "force", false, "write the lock even if no gateway would read it now")
	return cmd
}

func newUnlockCommand() *cobra.Command {
	return withSubject(&changeFlags{}, cli.Change.Unlock, &cobra.Command{
		Use:     "unlock USER",
		Short:   "Undo lock",
		Long:    "Delete the ConfigMap that lock wrote. It fails if another still locks USER.",
		Example: "  postern unlock mallory",
	})
}

type subjectWorkflow func(cli.Change, context.Context, cli.Console, access.Subject) error

func withSubject(f *changeFlags, run subjectWorkflow, cmd *cobra.Command) *cobra.Command {
	cmd.Args = takes(1, 1)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		subject, err := access.ParseSubject(args[0])
		if err != nil {
			return err
		}
		return run(f.change(), cmd.Context(), console(cmd), subject)
	}
	f.register(cmd)
	return cmd
}
