package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/postern-dev/postern/internal/config"
)

// clusterFlags find a cluster and a namespace as kubectl does.
type clusterFlags struct {
	kubeconfig, context, namespace string
	labelKey                       labelKey
}

func (f *clusterFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "path to the kubeconfig `file`")
	flags.StringVar(&f.context, "context", "", "the kubeconfig context to use")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "the gateway's namespace")
	f.labelKey.register(flags)
}

// A cluster is one namespace on one API server.
type cluster struct {
	clientset kubernetes.Interface
	namespace string
}

func (f *clusterFlags) connect() (cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: f.context}
	overrides.Context.Namespace = f.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)

	rest, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return cluster{}, errors.New("no cluster is configured (give --kubeconfig, set KUBECONFIG, or use --dir for a folder of ConfigMaps)")
	} else if err != nil {
		return cluster{}, fmt.Errorf("kubeconfig: %w", err)
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return cluster{}, fmt.Errorf("kubeconfig: %w", err)
	}
	rest.UserAgent = "postern/" + buildVersion()
	rest.ContentType = runtime.ContentTypeProtobuf
	rest.QPS = -1 // the server's priority and fairness does the limiting
	clientset, err := kubernetes.NewForConfig(rest)
	return cluster{clientset, namespace}, err
}

// labelKey is the value of --label-key.
type labelKey string

func (k *labelKey) register(flags *pflag.FlagSet) {
	*k = config.DefaultLabelKey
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

func (k *labelKey) selector(kind config.Kind) string { return kind.Selector(string(*k)) }
