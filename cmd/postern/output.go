package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

// console is where a command reads and prints.
func console(cmd *cobra.Command) cli.Console {
	return cli.Console{In: cmd.InOrStdin(), Out: cmd.OutOrStdout(), Err: cmd.ErrOrStderr()}
}

func registerOutput(cmd *cobra.Command, format *cli.Format) {
	cmd.Flags().VarP((*outputFlag)(format), "output", "o", "json or yaml")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
}

type outputFlag cli.Format

func (o *outputFlag) String() string { return string(*o) }
func (o *outputFlag) Type() string   { return "format" }

func (o *outputFlag) Set(value string) error {
	if value != "json" && value != "yaml" {
		return errors.New("expected json or yaml")
	}
	*o = outputFlag(value)
	return nil
}
