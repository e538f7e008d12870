package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/access"
)

func newAuditCommand() *cobra.Command {
	var audit cli.Audit
	cmd := &cobra.Command{
		Use:   "audit [FILE...]",
		Short: "Answer from the audit log who had access, who used it, and why",
		Long: `Read the gateway's audit log from files or standard input, as kubectl logs, a node or a log store gives it, in
any order and from any number of replicas. It needs no cluster. Without a question it shows who reached what.
Each answer lists the gaps in the log that could change it.`,
		Example: `  kubectl logs -n postern -l app.kubernetes.io/name=postern --tail=-1 | postern audit
  postern audit *.log --granted --target postgres.db:5432 --at 2027-01-31T18:00Z
  postern audit *.log --reached --target postgres.db:5432 --since 7d
  postern audit *.log --changes --user alice
  postern audit *.log --unused --since 90d -o csv`,
		RunE: func(cmd *cobra.Command, files []string) error { return audit.Run(cmd.Context(), console(cmd), files) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&audit.Granted, "granted", false, "ask who held a grant at one time, who gave it, and why")
	flags.BoolVar(&audit.Reached, "reached", false, "ask who had streams in the period, and for how long")
	flags.BoolVar(&audit.Streams, "streams", false, "like --reached, with a row for each stream")
	flags.BoolVar(&audit.Changes, "changes", false, "ask who granted, approved or removed access in the period, and why")
	flags.BoolVar(&audit.Unused, "unused", false, "ask which grants and keys were in force and not used in the period")
	for _, reached := range []string{"reached", "streams"} {
		cmd.MarkFlagsMutuallyExclusive("granted", reached, "changes", "unused")
	}
	flags.StringVar(&audit.Target, "target", "", "only this `host:port`, by any spelling of its Service")
	flags.BoolVar(&audit.Listen, "listen", false, "the target is an address to listen on with ssh -R")
	flags.StringVar(&audit.User, "user", "", "only the user with this `name`")
	flags.Func("at", "the `time` for --granted, which it implies (default: the end of the log)", parseInto(&audit.At, parseTimeOrAge))
	flags.Func("since", "the period's start: a `time` such as 2027-01-31T18:00:00Z, or 7d for that long ago",
		parseInto(&audit.Since, parseTimeOrAge))
	flags.Func("until", "the `time` of the period's end (default: the end of the log)", parseInto(&audit.Until, parseTimeOrAge))

	formats := []string{"table", "json", "csv"}
	flags.FuncP("output", "o", "the output `format`: table, json or csv", func(value string) error {
		if !slices.Contains(formats, value) {
			return errors.New("expected table, json or csv")
		}
		if audit.Output = cli.Format(value); value == "table" {
			audit.Output = ""
		}
		return nil
	})
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func parseTimeOrAge(text string) (time.Time, error) {
	if age, err := access.ParsePeriod(text); err == nil {
		return time.Now().Add(-age).UTC(), nil
	}
	t, err := access.ParseTime(text)
	if err != nil {
		return t, fmt.Errorf("%w, nor an age such as 7d", err)
	}
	return t, nil
}
