package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/imports"
)

func newCheckCommand() *cobra.Command {
	var key labelKey
	var f formatFlags
	var services serviceFlags
	var check cli.Check
	cmd := &cobra.Command{
		Use:   "check PATH...",
		Short: "Validate ConfigMap manifests, with no cluster",
		Long: `Validate the ConfigMaps in files, in folders, or on standard input (-): each on its own, then against each
other, then against a file of assertions. It does not run kustomize, so pipe in what that builds. Assertions
know the Services and EndpointSlices that are among the manifests.
Exits with 1 if it finds an error or, with --strict, a warning.`,
		Example: `  postern check ./config
  kustomize build . | postern check - --assert access.yaml`,
		Args: takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := f.complete(cmd.Flags(), &key); err != nil {
				return err
			}
			check.Settings = f.settings(key, "", []string{imports.AnyNamespace})
			check.ClusterDomain, check.ServiceNamespaces = string(services.clusterDomain), services.serviceNamespaces
			return check.Run(console(cmd), paths)
		},
	}
	cmd.Flags().StringArrayVar(&check.Assertions, "assert", nil, "also check the allow, ask and deny assertions in this `file`; repeatable")
	cmd.Flags().BoolVar(&check.Strict, "strict", false, "also exit with 1 on a warning")
	registerAssumptions(cmd.Flags(), &check.Assumptions)
	cmd.Flags().StringVarP(&check.Namespace, "namespace", "n", "",
		"the gateway's `namespace`, which is also that of Services with none (default: that of the ConfigMaps, or postern)")
	check.ImportPorts = imports.DefaultPorts
	cmd.Flags().Var((*portRange)(&check.ImportPorts), "import-ports",
		"the `range` of ports that the gateway chooses from for imports from peers")
	services.registerAssumed(cmd.Flags(), "(default: all)")
	key.register(cmd.Flags())
	f.register(cmd.Flags())
	registerOutput(cmd, &check.Output)
	return cmd
}
