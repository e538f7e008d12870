package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newStatusCommand() *cobra.Command {
	var from cli.Cluster
	var output cli.Format
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the ConfigMaps, replicas, links and host keys",
		Long: `Show whether each ConfigMap is Accepted (it parses) and Enforced (every replica runs it), with the cause
if not; then the replicas, the namespaces whose Services they follow, whether they can load each issuer,
their links and the host keys. Exits with 1 if no gateway is running.`,
		Example: "  postern status -n postern",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return cli.Status(cmd.Context(), console(cmd), from, output)
		},
	}
	registerCluster(cmd, &from)
	registerOutput(cmd, &output)
	return cmd
}
