package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
)

// linkSideFlags override the common flags for one of the two gateways.
type linkSideFlags struct{ context, namespace, address string }

func (s linkSideFlags) side(f clusterFlags) cli.LinkSide {
	f.context, f.namespace = cmp.Or(s.context, f.context), cmp.Or(s.namespace, f.namespace)
	return cli.LinkSide{Cluster: f.cluster(), Context: f.contextName(), Address: s.address}
}

func newLinkCommand() *cobra.Command {
	var f clusterFlags
	var link cli.Link
	var from, to linkSideFlags
	cmd := &cobra.Command{
		Use:   "link SERVICE[.NAMESPACE] --from CONTEXT --to CONTEXT",
		Short: "Make a Service of one cluster reachable in another",
		Long: `Make SERVICE, of the cluster --from, reachable in the cluster --to. It writes the keys, grants, rules and
import on both sides, picks free ports, pins the host key, and waits until the link is up. It does not
dial the Service. It is safe to repeat.

One gateway dials the other, so one needs a public address: its --public-address, or that of its
LoadBalancer or NodePort. If both have one, --to dials. --from-address or --to-address selects the gateway
that is dialled.`,
		Example: `  postern link postgres.db --from east --to west -n postern
  postern link api.shop --from west --to east -n postern --to-address east.example.com:2222
  postern link postgres.db --from east --to west -n postern --undo`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			link.From, link.To = from.side(f), to.side(f)
			return link.Run(cmd.Context(), console(cmd), args[0])
		},
	}
	flags := cmd.Flags()
	for name, side := range map[string]*linkSideFlags{"from": &from, "to": &to} {
		flags.StringVar(&side.namespace, name+"-namespace", "", "the `namespace` of the gateway in --"+name+", if it is not -n")
		flags.StringVar(&side.address, name+"-address", "",
			"the `host:port` or wss:// URL at which the other gateway reaches the one in --"+name)
	}
	flags.StringVar(&from.context, "from", "", "the kubeconfig `context` of the cluster that has the Service")
	flags.StringVar(&to.context, "to", "", "the `context` of the cluster that gets it (default: the current one)")
	flags.StringVar(&link.As, "as", "", "the `NAME[.NAMESPACE]` of the new Service (default: the same name, in the gateway's namespace)")
	flags.StringSliceVar(&link.Ports, "port", nil, "link only this `port`, by name or number; repeatable")
	flags.StringVar(&link.Host, "host", "", "the `host` that the gateway in --from dials (default: SERVICE.NAMESPACE.svc)")
	flags.Uint16Var(&link.FirstPort, "first-port", 10001, "the lowest `port` that the link may use on the gateway in --to")
	flags.BoolVar(&link.Undo, "undo", false, "delete what link wrote, on both sides")
	flags.BoolVar(&link.Wait, "wait", true, "return only when the link is up, or is gone")
	f.register(cmd)
	registerWriting(cmd, &link.Writing)
	_ = cmd.MarkFlagRequired("from")
	_ = cmd.RegisterFlagCompletionFunc("from", f.completeContext)
	_ = cmd.RegisterFlagCompletionFunc("to", f.completeContext)
	cmd.MarkFlagsMutuallyExclusive("from-address", "to-address")
	return cmd
}
