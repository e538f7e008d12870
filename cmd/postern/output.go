package main

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

// console is where a command reads and prints.
func console(cmd *cobra.Command) cli.Console {
	return cli.Console{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
}

func registerOutput(cmd *cobra.Command, format *cli.Format) {
	formats := []string{"json", "yaml"}
	cmd.Flags().FuncP("output", "o", "the output `format`: json or yaml", func(value string) error {
		if !slices.Contains(formats, value) {
			return errors.New("expected json or yaml")
		}
		*format = cli.Format(value)
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}
