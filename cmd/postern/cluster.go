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

	"github.com/go-logr/logr"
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
	// assumed are registered only by the commands that need them.
	assumed serviceFlags
	flags   *pflag.FlagSet
}

func (f *clusterFlags) register(cmd *cobra.Command) {
	f.registerNamespace(cmd)
	f.flags.StringVar(&f.serviceName, "service-name", cmp.Or(f.serviceName, configmap.DefaultServiceName),
		"the `name` of the gateway's Service, which also names its Secret and Leases")
}

// registerCluster adds the flags to a client command, and fills in a Cluster before the command runs.
func registerCluster(cmd *cobra.Command, into *cli.Cluster) *clusterFlags {
	f := &clusterFlags{}
	f.register(cmd)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		*into = f.cluster()
		dir, _ := f.flags.GetString("dir")
		stateDir, _ := f.flags.GetString("state-dir")
		switch {
		case dir != "" && into.Named:
			return errDirAndCluster
		case dir != "" && into.ServiceNamespaces != nil:
			return errors.New("--service-namespaces needs a cluster, so it cannot go with --dir")
		case dir == "" && stateDir != "":
			return errors.New("--state-dir is only for --dir (in a cluster, sign-ins are Leases)")
		}
		return nil
	}
	return f
}

// registerNamespace is for a command that needs a namespace but no gateway.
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
	kubeconfig, _ := f.loader().RawConfig() // connectWithin reports any error
	return cmp.Or(f.context, kubeconfig.CurrentContext)
}

// cluster is for the client commands, whose requests have a timeout.
func (f *clusterFlags) cluster() cli.Cluster {
	c := cli.Cluster{
		Connect:   func() (*cluster.Installation, error) { return f.connectWithin(20 * time.Second) },
		Named:     f.kubeconfig+f.context != "",
		Namespace: f.namespace,
		LabelKey:  string(f.labelKey),

		ClusterDomain: string(f.assumed.clusterDomain), ServiceNamespaces: f.assumed.serviceNamespaces,
	}
	for _, name := range []string{"kubeconfig", "context", "namespace", "service-name", "label-key"} {
		if f.flags.Changed(name) {
			c.Flags = append(c.Flags, "--"+name, f.flags.Lookup(name).Value.String())
		}
	}
	return c
}

var errDirAndCluster = errors.New("--dir replaces a cluster, so it cannot be used with --kubeconfig or --context")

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
	shortenPingTimeouts()
	gateway.Clientset, err = kubernetes.NewForConfig(rest)
	return gateway, err
}

// startServer reads the environment, which may set logFormat, and then opens the log and connects to the cluster.
func (f *clusterFlags) startServer(logFormat *string) (from *cluster.Installation, log logr.Logger, err error) {
	if err = readEnvironment(f.flags); err != nil {
		return nil, log, err
	}
	if log, err = newLogger(*logFormat, false); err != nil {
		return nil, log, err
	}
	from, err = f.connectWithin(0)
	return from, log, err
}

// shortenPingTimeouts makes client-go drop a dead connection after 27 s, just after a watch on it is found to be silent. By default
// every retry would reuse the connection for 45 s. client-go offers this setting only through the environment.
func shortenPingTimeouts() {
	for name, seconds := range map[string]string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "15", "HTTP2_PING_TIMEOUT_SECONDS": "12"} {
		_ = os.Setenv(name, cmp.Or(os.Getenv(name), seconds)) // it fails only for an invalid name or value
	}
}

func (f *clusterFlags) completeContext(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	kubeconfig, _ := f.loader().RawConfig()
	return slices.Sorted(maps.Keys(kubeconfig.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (f *clusterFlags) completeUser(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 || cmd.PreRunE(cmd, args) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return f.source().Users(cmd.Context()), cobra.ShellCompDirectiveNoFileComp
}

// completeUserAndTargets is for a command that takes a user, and then at most that many targets.
func (f *clusterFlags) completeUserAndTargets(targets int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 || len(args) > targets {
			return f.completeUser(cmd, args, typed)
		}
		return f.completeTarget(cmd, nil, typed)
	}
}

func (f *clusterFlags) completeTarget(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if listen, _ := f.flags.GetBool("listen"); listen || len(args) > 0 || cmd.PreRunE(cmd, args) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return f.source().Targets(cmd.Context(), typed), cobra.ShellCompDirectiveNoFileComp
}

func (f *clusterFlags) source() cli.Source {
	dir, _ := f.flags.GetString("dir") // not every command has these two flags
	socketDir, _ := f.flags.GetString("socket-dir")
	return cli.Source{Cluster: f.cluster(), Dir: dir, SocketDir: socketDir}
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
	if problems := validation.IsQualifiedName(value); len(problems) > 0 {
		return errors.New(strings.Join(problems, "; "))
	}
	*k = labelKey(value)
	return nil
}

func (k *labelKey) selector(kind configmap.Kind) string { return kind.Selector(string(*k)) }
