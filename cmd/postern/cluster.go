package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// clusterFlags find a cluster and a namespace as kubectl does, and a gateway in it.
type clusterFlags struct {
	kubeconfig, context, namespace string
	serviceName                    string
	labelKey                       labelKey
	flags                          *pflag.FlagSet
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	f.registerNamespace(cmd)
	f.flags.StringVar(&f.serviceName, "service-name", cmp.Or(f.serviceName, configmap.DefaultServiceName), "the `name` of the gateway's Service, which also names its Secret and Leases")
}

// registerNamespace is for a command that deals with no gateway.
func (f *clusterFlags) registerNamespace(cmd *cobra.Command) {
	f.flags = cmd.Flags()
	f.flags.StringVar(&f.kubeconfig, "kubeconfig", "", "path to the kubeconfig `file`")
	f.flags.StringVar(&f.context, "context", "", "the kubeconfig `context` to use")
	f.flags.StringVarP(&f.namespace, "namespace", "n", "", "the gateway's `namespace`")
	f.labelKey.register(f.flags)
	_ = cmd.RegisterFlagCompletionFunc("context", f.completeContext)
}

func (f *clusterFlags) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: f.context}
	overrides.Context.Namespace = f.namespace
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
}

func (f *clusterFlags) contextName() string {
	kubeconfig, _ := f.loader().RawConfig() // connect tells of an error
	return cmp.Or(f.context, kubeconfig.CurrentContext)
}

// cluster is for commands that end: none of their requests can hang.
func (f *clusterFlags) cluster() cli.Cluster {
	c := cli.Cluster{
		Connect:   func() (*cluster.Installation, error) { return f.connectWithin(20 * time.Second) },
		Named:     f.kubeconfig+f.context != "",
		Namespace: f.namespace,
		LabelKey:  string(f.labelKey),
	}
	for _, name := range []string{"kubeconfig", "context", "namespace", "service-name", "label-key"} {
		if f.flags.Changed(name) {
			c.Flags = append(c.Flags, "--"+name, f.flags.Lookup(name).Value.String())
		}
	}
	return c
}

var errDirAndCluster = errors.New("--dir stands in for a cluster, so it cannot go with --kubeconfig or --context")

func (f *clusterFlags) connectWithin(requestTimeout time.Duration) (*cluster.Installation, error) {
	loader := f.loader()
	rest, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		alternative := ""
		if f.flags.Lookup("dir") != nil {
			alternative = "; or use --dir for a folder of ConfigMaps"
		}
		return nil, errors.New("no cluster is configured (give --kubeconfig, or set KUBECONFIG" + alternative + ")")
	} else if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	rest.UserAgent = "postern/" + buildVersion()
	rest.ContentType = runtime.ContentTypeProtobuf
	rest.QPS = -1 // the server's priority and fairness does the limiting
	rest.Timeout = requestTimeout
	gateway := &cluster.Installation{Config: rest, Context: f.contextName(), Namespace: namespace, ServiceName: f.serviceName}
	if f.flags.Changed("label-key") {
		gateway.LabelKey = string(f.labelKey)
	}
	if err := hastenPings(); err != nil {
		return nil, err
	}
	gateway.Clientset, err = kubernetes.NewForConfig(rest)
	return gateway, err
}

// hastenPings has client-go drop a dead connection after 27 s, just after a watch
// on it is found silent. By default every retry would use it until 45 s are up.
// The environment is client-go's only setting for this.
func hastenPings() error {
	for name, seconds := range map[string]string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "15", "HTTP2_PING_TIMEOUT_SECONDS": "12"} {
		if err := os.Setenv(name, cmp.Or(os.Getenv(name), seconds)); err != nil {
			return err
		}
	}
	return nil
}

func (f *clusterFlags) completeContext(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	kubeconfig, _ := f.loader().RawConfig()
	return slices.Sorted(maps.Keys(kubeconfig.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (f *clusterFlags) completeUser(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeUser(cmd, args, cli.Source{Cluster: f.cluster()})
}

func completeUser(cmd *cobra.Command, args []string, source cli.Source) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return source.Users(cmd.Context()), cobra.ShellCompDirectiveNoFileComp
}

// labelKey is the value of --label-key.
type labelKey string

func (k *labelKey) register(flags *pflag.FlagSet) {
	*k = configmap.DefaultLabelKey
	flags.Var(k, "label-key", "the label whose value names a ConfigMap's kind")
}

func (k *labelKey) String() string { return string(*k) }
func (k *labelKey) Type() string   { return "key" }

func (k *labelKey) Set(value string) error {
	if faults := validation.IsQualifiedName(value); len(faults) > 0 {
		return errors.New(strings.Join(faults, "; "))
	}
	*k = labelKey(value)
	return nil
}

func (k *labelKey) selector(kind configmap.Kind) string { return kind.Selector(string(*k)) }
