package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/access"
)

func registerDryRun(flags *pflag.FlagSet, dryRun *bool, usage string) {
	flags.BoolFunc("dry-run", usage, func(value string) error {
		*dryRun = slices.Contains([]string{"true", "client", "server"}, value) // kubectl's values work too
		if !*dryRun && value != "false" && value != "none" {
			return errors.New("expected true, client, server, false or none")
		}
		return nil
	})
}

func registerWriting(cmd *cobra.Command, w *cli.Writing) {
	registerDryRun(cmd.Flags(), &w.DryRun, "write nothing, and print the manifests")
	cmd.Flags().DurationVar(&w.Timeout, "timeout", 30*time.Second, "how long to wait for the replicas")
	registerOutput(cmd, &w.Output)
	registerReason(cmd.Flags(), &w.Reason)
}

func registerReason(flags *pflag.FlagSet, reason *string) {
	flags.Func("reason", "`text` that says why, for the audit log", func(text string) error {
		const longest = 1024 // the audit log cuts a longer one
		if *reason = strings.TrimSpace(text); len(*reason) > longest {
			return fmt.Errorf("it is longer than %d bytes", longest)
		}
		return nil
	})
}

type changeFunc = func(cli.Change, context.Context, cli.Console, access.Subject) error

// registerChange makes cmd run a workflow that changes access in one cluster. Its arguments are a subject and any targets.
func registerChange(cmd *cobra.Command, change *cli.Change, run changeFunc) *clusterFlags {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		subject, err := access.ParseSubject(args[0])
		if err != nil {
			return err
		}
		change.Targets = append(change.Targets, args[1:]...)
		return run(*change, cmd.Context(), console(cmd), subject)
	}
	f := registerChangeFlags(cmd, change)
	cmd.ValidArgsFunction = f.completeUser
	return f
}

func registerChangeFlags(cmd *cobra.Command, change *cli.Change) *clusterFlags {
	f := registerCluster(cmd, &change.Cluster)
	registerWriting(cmd, &change.Writing)
	cmd.Flags().BoolVar(&change.Wait, "wait", false, "return only when every replica has enforced the change")
	return f
}

// registerTargetChange is registerChange for a command that takes targets and selectors.
func registerTargetChange(cmd *cobra.Command, change *cli.Change, run changeFunc) {
	f := registerChange(cmd, change, run)
	f.assumed.registerAssumedDomain(cmd.Flags())
	registerSelection(cmd.Flags(), &change.Selection, cmd.Name())
	cmd.ValidArgsFunction = f.completeUserAndTargets(math.MaxInt)
}
