package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func registerWriting(cmd *cobra.Command, w *cli.Writing) {
	cmd.Flags().VarPF((*dryRun)(&w.DryRun), "dry-run", "", "write nothing, and print the manifests").NoOptDefVal = "true"
	cmd.Flags().DurationVar(&w.Timeout, "timeout", 30*time.Second, "how long to wait for the replicas")
	registerOutput(cmd, &w.Output)
}

// dryRun also takes kubectl's values.
type dryRun bool

func (d *dryRun) String() string { return fmt.Sprint(*d) }
func (d *dryRun) Type() string   { return "bool" }

func (d *dryRun) Set(value string) error {
	if *d = dryRun(slices.Contains([]string{"true", "client", "server"}, value)); !*d && value != "false" && value != "none" {
		return errors.New("expected true, client, server, false or none")
	}
	return nil
}

// changeFlags are those of a command that changes access in one cluster.
type changeFlags struct {
	clusterFlags
	options cli.Change
}

func (f *changeFlags) register(cmd *cobra.Command) {
	f.clusterFlags.register(cmd)
	registerWriting(cmd, &f.options.Writing)
	cmd.Flags().BoolVar(&f.options.Wait, "wait", false, "return only when every replica has enforced the change")
	cmd.ValidArgsFunction = f.completeUser
}

func (f *changeFlags) change() cli.Change {
	change := f.options
	change.Cluster = f.cluster()
	return change
}
