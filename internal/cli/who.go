package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/control"
	"github.com/postern-dev/postern/internal/sessions"
)

type whoFlags struct {
	clusterFlags
	dir    string
	local  bool
	output outputFormat
}

func newWhoCommand() *cobra.Command {
	var f whoFlags
	cmd := &cobra.Command{
		Use:   "who [USER]",
		Short: "List the logins, listeners and streams that are open",
		Long: `List what is open on every replica, with age and bytes. A gateway on this machine is asked through its
unix socket; one in a pod takes the right to exec there. Exits with 1 if a replica does not answer.`,
		Example: `  postern who -n postern
  postern who alice --dir ./config`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			listings, err := f.ask(cmd)
			if len(listings) == 0 {
				return err
			}
			for i := range listings {
				listings[i].Open = slices.DeleteFunc(listings[i].Open, func(o sessions.Open) bool { return len(args) > 0 && o.User != args[0] })
			}
			if f.output != "" {
				return errors.Join(err, printData(cmd.OutOrStdout(), f.output, listings))
			}
			printOpen(cmd, listings)
			return err
		},
	}
	cmd.Flags().StringVar(&f.dir, "dir", "", "ask the gateways on this machine that run on this `folder`")
	cmd.Flags().BoolVar(&f.local, "local", false, "ask every gateway on this machine, or in this pod")
	f.register(cmd)
	f.output.register(cmd)
	cmd.ValidArgsFunction = f.completeUser
	return cmd
}

// ask returns what it could learn, also with an error.
func (f *whoFlags) ask(cmd *cobra.Command) ([]control.Listing, error) {
	here, localErr := control.Ask(cmd.Context())
	if f.dir != "" && f.kubeconfig+f.context != "" {
		return nil, errDirAndCluster
	}
	if f.dir != "" || f.local {
		where := "on this machine"
		if f.dir != "" {
			where = "on the folder " + f.dir
			here = slices.DeleteFunc(here, func(l control.Listing) bool { return !sameFolder(l.Dir, f.dir) })
		}
		if len(here) == 0 {
			return nil, errors.Join(fmt.Errorf("no gateway of this user's answers %s", where), localErr)
		}
		return here, localErr
	}

	gateway, err := f.connect()
	if err != nil {
		return nil, err
	}
	replicas, err := gateway.Replicas(cmd.Context())
	if err == nil && len(replicas) == 0 {
		err = gateway.NoReplica()
	}
	var listings []control.Listing
	for _, r := range replicas {
		if i := slices.IndexFunc(here, func(l control.Listing) bool { return l.Instance == r.Instance }); i >= 0 {
			listings = append(listings, here[i])
		} else if listing, failure := gateway.Who(cmd.Context(), r); failure != nil {
			err = errors.Join(err, fmt.Errorf("cannot ask replica %s: %w", r.Pod, failure))
		} else {
			listings = append(listings, listing)
		}
	}
	return listings, err
}

func sameFolder(absolute, other string) bool {
	other, _ = filepath.Abs(other)
	a, errA := filepath.EvalSymlinks(absolute)
	b, errB := filepath.EvalSymlinks(other)
	return absolute != "" && (absolute == other || errA == nil && errB == nil && a == b)
}

func printOpen(cmd *cobra.Command, listings []control.Listing) {
	rows := [][]string{{"USER", "TYPE", "SOURCE", "TARGET", "AGE", "SENT", "RECEIVED", "CONFIGMAP", "REPLICA"}}
	for _, listing := range listings {
		for _, o := range listing.Open {
			sent, received := "-", "-"
			if o.Type == sessions.Stream {
				sent, received = strconv.FormatInt(o.Sent, 10), strconv.FormatInt(o.Received, 10)
			}
			rows = append(rows, []string{
				cmp.Or(o.User, "(rule)"), string(o.Type), cmp.Or(o.Source, "-"), cmp.Or(o.Target, "-"), age(o.Since), sent, received, o.ConfigMap, listing.Replica,
			})
		}
	}
	if len(rows) == 1 {
		say(cmd.ErrOrStderr(), "nothing is open")
		return
	}
	printTable(cmd.OutOrStdout(), rows)
}
