package main

import (
	"errors"
	"math"
	"net"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/netpol"
	"github.com/postern-dev/postern/internal/policy/address"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// policyFlags are the settings that NetworkPolicies are built with.
type policyFlags struct {
	defaultDeny       []string
	ingressController netpol.Pods
	gatewayAPI        string
}

func (f *policyFlags) register(flags *pflag.FlagSet) {
	flags.Var(&listFlag[string]{&f.defaultDeny, parseOneNamespace}, "default-deny-namespaces",
		"`namespaces` that deny egress by default, and so get egress policies")
	flags.Func("ingress-controller", "`NAMESPACE/SELECTOR` of the pods that may reach the backends of Ingresses", f.setIngressController)
	flags.StringVar(&f.gatewayAPI, "gateway-api-namespace", "", "the `namespace` of a postern gateway-api whose pods may reach its backends")
}

func parseOneNamespace(text string) (string, error) {
	if text == imports.AnyNamespace {
		return "", errors.New("name each namespace")
	}
	return parseNamespace(text)
}

func (f *policyFlags) setIngressController(text string) error {
	namespace, rest, _ := strings.Cut(text, "/")
	selector, err := netpol.ParseSelector(rest)
	if _, namespaceErr := parseOneNamespace(namespace); namespaceErr != nil || err != nil {
		return errors.New("expected NAMESPACE/SELECTOR, such as ingress-nginx/app.kubernetes.io/name=ingress-nginx")
	}
	f.ingressController = netpol.Pods{Namespace: namespace, Selector: *selector}
	return nil
}

// portsOf skips an address with no fixed port.
func portsOf(addresses ...string) (ports []uint16) {
	for _, listen := range addresses {
		_, text, _ := net.SplitHostPort(listen)
		if port, err := address.Port(text); err == nil {
			ports = append(ports, port)
		}
	}
	return ports
}

func newNetworkPoliciesCommand() *cobra.Command {
	var f policyFlags
	var key labelKey
	var webListen string
	var policies cli.NetworkPolicies
	cmd := &cobra.Command{
		Use:   "network-policies PATH...",
		Short: "Print the NetworkPolicies for some manifests, and apply nothing",
		Long: `Print the NetworkPolicies that run --network-policies would keep for the Services, Ingresses, Namespaces
and imports in files, in folders, or on standard input (-). Exits with 1 if one of them is invalid.`,
		Example: "  kustomize build . | postern network-policies - -n postern",
		Args:    takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			policies.LabelKey, policies.OpenPorts = string(key), portsOf(defaultSSHListen, webListen, defaultAdminListen)
			policies.DefaultDeny, policies.GatewayAPINamespace = f.defaultDeny, f.gatewayAPI
			if f.ingressController.Namespace != "" {
				policies.IngressController = &f.ingressController
			}
			return policies.Run(console(cmd), paths)
		},
	}
	cmd.Flags().StringVarP(&policies.Gateway.Namespace, "namespace", "n", "postern", "the gateway's `namespace`, and the default for objects")
	cmd.Flags().StringVar(&policies.Gateway.Name, "service-name", configmap.DefaultServiceName, "the `name` of the gateway's Service")
	cmd.Flags().StringVar(&webListen, "web-listen", "", "the `address` of the gateway's web port, which stays open as the SSH port does")
	f.register(cmd.Flags())
	key.register(cmd.Flags())
	registerOutput(cmd, &policies.Output)
	return cmd
}
