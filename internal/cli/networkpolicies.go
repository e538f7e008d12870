package main

import (
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/catalog"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/imports"
	"github.com/postern-dev/postern/internal/informer"
	"github.com/postern-dev/postern/internal/netpol"
)

// policyFlags are the settings that NetworkPolicies are built with.
type policyFlags struct {
	defaultDeny       []string
	ingressController podsFlag
	gatewayAPI        string
}

func (f *policyFlags) register(flags *pflag.FlagSet) {
	flags.Var(&listFlag[string]{&f.defaultDeny, parseOneNamespace}, "default-deny-namespaces", "`namespaces` that deny egress by default, and so get egress policies")
	flags.Var(&f.ingressController, "ingress-controller", "`NAMESPACE/SELECTOR` of the pods to admit to the backends of Ingresses")
	flags.StringVar(&f.gatewayAPI, "gateway-api-namespace", "", "the `namespace` of a postern gateway-api, whose pods to admit to the backends of its routes")
}

func parseOneNamespace(text string) (string, error) {
	if text == imports.AnyNamespace {
		return "", errors.New("name each namespace")
	}
	return parseNamespace(text)
}

type podsFlag netpol.Pods

func (p *podsFlag) String() string { return "" }
func (p *podsFlag) Type() string   { return "pods" }

func (p *podsFlag) Set(text string) error {
	namespace, rest, _ := strings.Cut(text, "/")
	selector, err := netpol.ParseSelector(rest)
	if _, bad := parseOneNamespace(namespace); bad != nil || err != nil {
		return errors.New("expected NAMESPACE/SELECTOR, such as ingress-nginx/app.kubernetes.io/name=ingress-nginx")
	}
	p.Namespace, p.Selector = namespace, *selector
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
	var gateway types.NamespacedName
	var output outputFormat
	cmd := &cobra.Command{
		Use:   "network-policies PATH...",
		Short: "Print the NetworkPolicies for some manifests, and apply nothing",
		Long: `Print the NetworkPolicies that run --network-policies would keep for the Services, Ingresses, Namespaces
and imports in files, in folders, or on standard input (-). Exits with 1 if one of them has a fault.`,
		Example: "  kustomize build . | postern network-policies - -n postern",
		Args:    takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, paths []string) error {
			objects, err := readObjects(paths, cmd.InOrStdin(), gateway.Namespace)
			if err != nil {
				return err
			}
			in, failures := f.input(cmd, gateway, objects, key)
			policies, faults, err := netpol.Build(in)
			if err != nil {
				return err
			}
			for _, name := range informer.SortedNames(faults) {
				about := "the Service " + name.String()
				if name.Namespace == "" {
					about = "the Namespace " + name.Name
				}
				failures = errors.Join(failures, fmt.Errorf("%s: %w", about, faults[name]))
			}
			return errors.Join(printPolicies(cmd, output, policies), failures)
		},
	}
	cmd.Flags().StringVarP(&gateway.Namespace, "namespace", "n", "postern", "the gateway's `namespace`, and that of objects which name none")
	cmd.Flags().StringVar(&gateway.Name, "service-name", config.DefaultServiceName, "the `name` of the gateway's Service")
	f.register(cmd.Flags())
	key.register(cmd.Flags())
	output.register(cmd)
	return cmd
}

func (f *policyFlags) input(cmd *cobra.Command, gateway types.NamespacedName, objects objects, key labelKey) (in netpol.Input, failures error) {
	in = netpol.Input{
		Gateway: gateway, OpenPorts: portsOf(defaultSSHListen, defaultAdminListen), DefaultDeny: f.defaultDeny, GatewayAPINamespace: f.gatewayAPI,
		Services: objects.services, Ingresses: objects.ingresses, Namespaces: objects.namespaces,
	}
	for _, name := range f.defaultDeny {
		if !slices.ContainsFunc(in.Namespaces, func(namespace *corev1.Namespace) bool { return namespace.Name == name }) {
			in.Namespaces = append(in.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
	if f.ingressController.Namespace != "" {
		in.IngressController = (*netpol.Pods)(&f.ingressController)
	}
	if in.Services[gateway] == nil {
		warn(cmd, "the Service %s is not among the manifests, so the gateway's pods are taken to be labelled as in manifests/base", gateway)
		in.Services[gateway] = &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: gateway.Namespace, Name: gateway.Name},
			Spec:       corev1.ServiceSpec{Selector: map[string]string{"app.kubernetes.io/name": "postern"}},
		}
	}
	own := slices.DeleteFunc(objects.configMaps, func(cm *corev1.ConfigMap) bool { return cm.Namespace != gateway.Namespace })
	settings := config.Settings{LabelKey: string(key), Namespace: gateway.Namespace, ImportNamespaces: []string{imports.AnyNamespace}}
	for _, item := range catalog.FromConfigMaps(own, settings).Items {
		if item.Import != nil {
			in.Imports = append(in.Imports, *item.Import)
		} else if item.Kind == config.Service {
			for _, problem := range item.Problems {
				failures = errors.Join(failures, errors.New(problem.String()))
			}
		}
	}
	return in, failures
}

func printPolicies(cmd *cobra.Command, output outputFormat, policies []netpol.Policy) error {
	list := networkingv1.NetworkPolicyList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "List"}}
	for _, policy := range policies {
		policy.TypeMeta = metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"}
		list.Items = append(list.Items, *policy.NetworkPolicy)
	}
	if output == "json" {
		return printData(cmd.OutOrStdout(), output, list)
	}
	for _, policy := range list.Items {
		say(cmd.OutOrStdout(), "---")
		if err := printData(cmd.OutOrStdout(), output, policy); err != nil {
			return err
		}
	}
	return nil
}
