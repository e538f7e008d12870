package cli

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/netpol"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// NetworkPolicies prints the policies that a gateway with these settings would keep.
type NetworkPolicies struct {
	netpol.Input // only its settings: the objects and imports come from the manifests
	LabelKey     string
	Output       Format
}

// Run reads files, folders and, for "-", standard input.
func (o NetworkPolicies) Run(con Console, paths []string) error {
	wanted := []manifest.Type{manifest.Service, manifest.Ingress, manifest.Namespace}
	files, err := manifest.Reader{LabelKey: o.LabelKey, Types: wanted, Namespace: o.Gateway.Namespace}.Read(paths, con.In)
	if err != nil {
		return err
	}
	for _, file := range files {
		if file.Err != nil {
			return fmt.Errorf("%s: %w", file.Name, file.Err)
		}
	}
	in, failures := o.input(con, files)
	policies, problems, err := netpol.Build(in)
	if err != nil {
		return err
	}
	for _, name := range listwatch.SortedNames(problems) {
		about := "the Service " + name.String()
		if name.Namespace == "" {
			about = "the Namespace " + name.Name
		}
		failures = errors.Join(failures, fmt.Errorf("%s: %w", about, problems[name]))
	}
	var objects []*networkingv1.NetworkPolicy
	for _, policy := range policies {
		policy.TypeMeta = metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "NetworkPolicy"}
		objects = append(objects, policy.NetworkPolicy)
	}
	return errors.Join(printManifests(con.Out, o.Output, objects, ""), failures)
}

func (o NetworkPolicies) input(con Console, files []manifest.File) (in netpol.Input, failures error) {
	in, gateway := o.Input, o.Gateway
	in.Ingresses, in.Namespaces = manifest.Objects[*networkingv1.Ingress](files), manifest.Objects[*corev1.Namespace](files)
	in.Services = map[types.NamespacedName]*corev1.Service{}
	for _, service := range manifest.Objects[*corev1.Service](files) {
		in.Services[listwatch.NameOf(service)] = service
	}
	for _, name := range o.DefaultDeny {
		if !slices.ContainsFunc(in.Namespaces, func(namespace *corev1.Namespace) bool { return namespace.Name == name }) {
			in.Namespaces = append(in.Namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
		}
	}
	if in.Services[gateway] == nil {
		con.warn("the Service %s is not among the manifests, so the gateway's pods are assumed to be labelled as in manifests/base", gateway)
		in.Services[gateway] = &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: gateway.Namespace, Name: gateway.Name},
			Spec:       corev1.ServiceSpec{Selector: map[string]string{"app.kubernetes.io/name": "postern"}},
		}
	}
	settings := configmap.Settings{LabelKey: o.LabelKey, Namespace: gateway.Namespace, ImportNamespaces: []string{imports.AnyNamespace}}
	for _, item := range catalog.Read(manifest.Combine(files), settings).Items {
		if item.Import != nil {
			in.Imports = append(in.Imports, *item.Import)
		} else if item.FromPeer != nil {
			con.warn("these policies leave the import %s open to every pod, because the gateway chooses its ports as it runs "+
				"(postern run --network-policies guards it)", item.Name)
		} else if item.Kind == configmap.Service {
			for _, problem := range item.Problems {
				failures = errors.Join(failures, errors.New(problem.String()))
			}
		}
	}
	return in, failures
}
