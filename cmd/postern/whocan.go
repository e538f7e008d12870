package main

import (
	"github.com/spf13/cobra"
)

func newWhoCanCommand() *cobra.Command {
	var f questionFlags
	cmd := &cobra.Command{
		Use:   "who-can TARGET",
		Short: "List the users who may reach a target",
		Long: `Ask the gateway's own decision code which users may reach TARGET. The user * is anyone else whom a
certificate authority names.`,
		Example:           "  postern who-can postgres:5432",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.complete(); err != nil {
				return err
			}
			return f.query.WhoCan(cmd.Context(), console(cmd), args[0])
		},
	}
	f.register(cmd)
	return cmd
}
