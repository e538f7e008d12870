package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli/connect"
)

func newConnectCommand() *cobra.Command {
	var options connect.Options
	cmd := &cobra.Command{
		Use:   "connect [USER@]HOST[:PORT]|wss://HOST[/PATH] [[LOCALPORT:]TARGET...] [-- COMMAND]",
		Short: "Forward local ports through a gateway, and keep them working",
		Long: `Forward the targets, or else all that you may reach, to ports on localhost. It signs you in if the gateway asks
for that, and reconnects by itself. It uses your agent, key files and known_hosts, and needs no kubeconfig.
With a command it runs that while the forwards are up, and exits with its status.`,
		Example: `  postern connect gateway.example:2222
  postern connect wss://gateway.example 5432:postgres.db:5432 -- psql -h localhost
  ssh -o ProxyCommand='postern connect wss://%h --stdio' me@gateway.example`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, options.Command = args[:dash], args[dash:]
				if len(options.Command) == 0 {
					return fmt.Errorf("no command follows -- (see %s --help)", cmd.CommandPath())
				}
			}
			if err := takes(1, len(args))(cmd, args); err != nil {
				return err
			}
			options.Gateway, options.Targets = args[0], args[1:]
			return options.Run(cmd.Context())
		},
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&options.KeyFiles, "identity", "i", nil, "offer only the key in this `file`, and its certificate; may be repeated")
	flags.StringVar(&options.KnownHosts, "known-hosts", "", "the `file` of host keys, in place of ~/.ssh/known_hosts and the system's")
	flags.Uint16Var(&options.SOCKSPort, "socks", 0, "also serve SOCKS5 on this local `port`")
	flags.StringVar(&options.TokenFile, "token-file", "", "sign a job in with the token in this `file`, and again whenever that changes")
	flags.BoolVar(&options.Stdio, "stdio", false, "only join standard input and output to the gateway, as ssh's ProxyCommand")
	return cmd
}
