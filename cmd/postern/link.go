package main

import (
	"cmp"
	"errors"
	"strings"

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
	var firstPort uint16
	cmd := &cobra.Command{
		Use:   "link [SERVICE[.NAMESPACE]... | NAMESPACE --selector SELECTOR] --from CONTEXT --to CONTEXT",
		Short: "Make Services of one cluster reachable in another",
		Long: `Make Services of the cluster --from reachable in the cluster --to: those that are named, or those of a
namespace that match a label selector, now and later. The first command links the two gateways, and later
ones add to that link, in either direction. It waits until the new Services have a ready endpoint, but does
not dial them. It is safe to repeat.

One gateway dials the other, so one needs a public address: its --public-address, or that of its
LoadBalancer or NodePort. If both have one, --to dials. --from-address or --to-address selects the gateway
that is dialled, and the link keeps that address.

--undo removes the Services or the selector, or with neither the whole link. If one cluster cannot be
read, it cleans the other and says what is left.`,
		Example: `  postern link postgres.db redis.db --from east --to west -n postern
  postern link db --selector share=west --from east --to west -n postern
  postern link api.shop --from west --to east -n postern --to-address east.example.com:2222
  postern link postgres.db --from east --to west -n postern --undo
  postern link --update-keys --from east --to west -n postern --new-host-key host_ed25519.pub`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			link.From, link.To = from.side(f), to.side(f)
			if cmd.Flags().Changed("selector") && strings.TrimSpace(link.Selector) == "" {
				return errors.New("--selector is empty (write '*' for every Service of the namespace)")
			}
			if cmd.Flags().Changed("first-port") {
				link.FirstPort = max(firstPort, 1)
			}
			return link.Run(cmd.Context(), console(cmd), args...)
		},
	}
	flags := cmd.Flags()
	for name, side := range map[string]*linkSideFlags{"from": &from, "to": &to} {
		flags.StringVar(&side.namespace, name+"-namespace", "", "the `namespace` of the gateway in --"+name+", if it is not -n")
		flags.StringVar(&side.address, name+"-address", "",
			"the `host:port` or wss:// URL at which the other gateway reaches the one in --"+name)
	}
	flags.StringVar(&from.context, "from", "", "the kubeconfig `context` of the cluster that has the Services")
	flags.StringVar(&to.context, "to", "", "the `context` of the cluster that gets them (default: the current one)")
	flags.StringVar(&link.As, "as", "", "the `NAME[.NAMESPACE]` of the new Service (default: the same name, in the gateway's namespace)")
	flags.StringSliceVar(&link.Ports, "port", nil, "link only this `port`, by name or number; repeatable")
	flags.StringVar(&link.Host, "host", "", "the `host` that the gateway in --from dials (default: SERVICE.NAMESPACE.svc)")
	flags.StringVar(&link.Selector, "selector", "", "link the Services of NAMESPACE that match this label `selector`, or * for all")
	flags.StringVar(&link.Into, "into", "", "the `namespace` of the new Services (default: the gateway's)")
	flags.BoolVar(&link.ClusterIP, "cluster-ip", false, "import a headless Service as a plain one, without its pods' names")
	flags.Uint16Var(&firstPort, "first-port", cli.DefaultFirstPort,
		"if given, write a rule with fixed ports, from this `port` up, on the gateway in --to")
	flags.BoolVar(&link.UpdateKeys, "update-keys", false, "make --to trust only the keys that the replicas of --from use, and the new ones")
	flags.StringArrayVar(&link.NewHostKeys, "new-host-key", nil, "with --update-keys, a `file` with the public host key that --from will use")
	flags.StringArrayVar(&link.NewClientKeys, "new-client-key", nil,
		"with --update-keys, a `file` with the public client key that --from will use")
	flags.BoolVar(&link.Undo, "undo", false, "delete what link wrote, on both sides")
	flags.BoolVar(&link.Wait, "wait", true, "return only when the link is up, or is gone")
	f.register(cmd)
	registerWriting(cmd, &link.Writing)
	_ = cmd.MarkFlagRequired("from")
	_ = cmd.RegisterFlagCompletionFunc("from", f.completeContext)
	_ = cmd.RegisterFlagCompletionFunc("to", f.completeContext)
	cmd.MarkFlagsMutuallyExclusive("from-address", "to-address")
	for _, name := range []string{"as", "host", "first-port", "cluster-ip"} {
		cmd.MarkFlagsMutuallyExclusive("selector", name)
	}
	for _, name := range []string{"undo", "selector", "from-address", "to-address", "first-port", "cluster-ip"} {
		cmd.MarkFlagsMutuallyExclusive("update-keys", name)
	}
	return cmd
}
