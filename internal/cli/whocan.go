package main

import (
	"cmp"
	"strings"
	"time"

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
			c, q, err := f.prepare(cmd, args[0])
			if err != nil {
				return err
			}
			answers := c.WhoCan(q)
			if f.output != "" {
				return printData(cmd.OutOrStdout(), f.output, answers)
			} else if len(answers) == 0 {
				say(cmd.ErrOrStderr(), "nobody may %s %s, by the ConfigMaps in %s", q.Action, q.Target, f.where)
				return nil
			}
			rows := [][]string{{"USER", "ALLOWED", "CONFIGMAP", "GRANTED TO", "PATTERN", "UNTIL", "DEPENDS ON"}}
			for _, a := range answers {
				allowed, until := "maybe", "-"
				if a.Allowed && a.Principals == nil {
					allowed = "yes"
				}
				if !a.Until.IsZero() {
					until = a.Until.Format(time.RFC3339)
				}
				rows = append(rows, []string{a.User, allowed, cmp.Or(a.ConfigMap, "-"), cmp.Or(a.Subject, "-"), cmp.Or(a.Pattern, "-"), until, strings.Join(a.Depends, "; ")})
			}
			printTable(cmd.OutOrStdout(), rows)
			return nil
		},
	}
	f.register(cmd)
	return cmd
}
