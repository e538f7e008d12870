package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

func newIdentityCommand() *cobra.Command {
	var id cli.Identity
	cmd := &cobra.Command{
		Use:   "identity",
		Short: "Print the gateway's public keys",
		Long: `Print the gateway's public keys: as a pin for a peer's rules, as lines for known_hosts, and as a ConfigMap
that lets this gateway log in at a peer. They come from the replicas' reports, so it reads no Secret.`,
		Example: `  postern identity --known-hosts >> ~/.ssh/known_hosts
  postern identity --context west --configmap --user west | kubectl --context east apply -f -
  postern identity --identity ./host_key --pin`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return id.Run(cmd.Context(), console(cmd))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&id.Pin, "pin", false, "print only the pin")
	flags.BoolVar(&id.KnownHosts, "known-hosts", false, "print only the lines for known_hosts")
	flags.BoolVar(&id.Manifest, "configmap", false, "print only the ConfigMap")
	flags.StringVar(&id.Address, "address", "", "the `host:port` for known_hosts (default: the gateway's public address)")
	flags.StringVar(&id.User, "user", "peer", "the `name` under which this gateway logs in at the peer")
	flags.StringArrayVar(&id.Files, "identity", nil, "read this private key `file` instead of asking a cluster; repeatable")
	registerCluster(cmd, &id.Cluster)
	registerOutput(cmd, &id.Output)
	cmd.MarkFlagsMutuallyExclusive("pin", "known-hosts", "configmap")
	return cmd
}
