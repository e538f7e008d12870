package main

import (
	"cmp"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/postern-dev/postern/internal/remote"
)

type status struct {
	ConfigMaps []remote.ConfigMapStatus `json:"configMaps"`
	Replicas   []remote.Replica         `json:"replicas"`
}

func newStatusCommand() *cobra.Command {
	var f clusterFlags
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the ConfigMaps, replicas, links and host keys",
		Long: `Show whether each ConfigMap is Accepted (it parses) and Enforced (every replica runs it), with the cause
if not; then the replicas, their links and the host keys. Exits with 1 if no gateway is running.`,
		Example: "  postern status -n postern",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			gateway, snapshot, err := f.snapshot(cmd.Context())
			if err != nil {
				return err
			} else if snapshot.ReplicasErr != nil {
				return snapshot.ReplicasErr
			}
			s := status{snapshot.Status(time.Now()), snapshot.Replicas}
			if output != "" {
				err = printData(cmd.OutOrStdout(), output, s)
			} else {
				s.print(cmd.OutOrStdout())
			}
			if len(s.Replicas) == 0 {
				return gateway.NoReplica()
			}
			return err
		},
	}
	f.register(cmd)
	output.register(cmd)
	return cmd
}

func (s status) print(w io.Writer) {
	configMaps := [][]string{{"CONFIGMAP", "KIND", "ACCEPTED", "ENFORCED", "CAUSE"}}
	for _, c := range s.ConfigMaps {
		configMaps = append(configMaps, []string{c.Name, string(c.Kind), string(c.Accepted().Status), string(c.Enforced().Status), c.Cause()})
	}
	replicas := [][]string{{"REPLICA", "ROLE", "VERSION", "ADDRESSES", "REPORTED", "TROUBLE"}}
	links := [][]string{{"LINK", "REPLICA", "STATE", "KIND", "DETAIL"}}
	hostKeys := [][]string{{"HOST KEY", "TYPE"}}
	for _, r := range s.Replicas {
		role, ips := "follower", make([]string, len(r.IPs))
		if r.Leader && r.Trouble == "" {
			role = "leader"
		}
		for i, ip := range r.IPs {
			ips[i] = ip.String()
		}
		reported := "never"
		if !r.Renewed.IsZero() {
			reported = age(r.Renewed) + " ago"
		}
		replicas = append(replicas, []string{r.Pod, role, cmp.Or(r.Build, "-"), cmp.Or(strings.Join(ips, ","), "-"), reported, r.Trouble})
		for _, link := range r.Links {
			state, kind := "down", "-"
			if link.Up {
				state, kind = "up", "ssh"
			}
			if link.Fast {
				kind = "fast"
			}
			links = append(links, []string{link.Peer, r.Pod, state, kind, cmp.Or(link.Trouble, link.HostKey)})
		}
		for _, key := range describeKeys(r.HostKeys) {
			if !slices.ContainsFunc(hostKeys, func(row []string) bool { return row[0] == key.Fingerprint }) {
				hostKeys = append(hostKeys, []string{key.Fingerprint, key.Type})
			}
		}
	}
	if len(configMaps) == 1 {
		say(w, "No ConfigMap has postern's label.")
	} else {
		printTable(w, configMaps)
	}
	for _, table := range [][][]string{replicas, links, hostKeys} {
		if len(table) > 1 {
			say(w, "")
			printTable(w, table)
		}
	}
}

func age(since time.Time) string { return duration.HumanDuration(max(0, time.Since(since))) }
