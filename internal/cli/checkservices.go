package cli

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// shippedNamespace is where the manifests install the gateway.
const shippedNamespace = "postern"

func (o Check) scope(files []manifest.File) service.Scope {
	namespace, followed := o.Namespace, o.ServiceNamespaces
	for _, file := range files {
		namespace = cmp.Or(namespace, file.ConfigMapNamespace)
	}
	if followed == nil {
		followed = []string{service.AnyNamespace}
	}
	return catalog.PodScope(cmp.Or(namespace, shippedNamespace), o.ClusterDomain, followed)
}

// addServices gives the catalog the Services in the files and those of the imports. An object with no namespace is in the gateway's.
// It returns a warning for each object that it leaves out.
func addServices(c *catalog.Catalog, files []manifest.File) (skipped []configmap.Problem) {
	own := c.Settings.Services.Own
	warn := func(file, format string, args ...any) {
		skipped = append(skipped, configmap.Problem{ConfigMap: file, Warning: true, Cause: fmt.Sprintf(format, args...)})
	}
	inventory := catalog.Inventory{FromManifests: true}
	services, ambiguous := map[service.Name]*corev1.Service{}, map[service.Name]bool{}
	for _, file := range files {
		for _, err := range file.Skipped {
			warn(file.Name, "%v, so the object is left out", err)
		}
		for _, object := range file.Objects {
			object.SetNamespace(cmp.Or(object.GetNamespace(), own))
			name := service.Name{Namespace: object.GetNamespace(), Name: object.GetName()}
			switch object := object.(type) {
			case *discoveryv1.EndpointSlice:
				inventory.AddSlice(object)
			case *corev1.Service:
				if first := services[name]; first != nil && !equality.Semantic.DeepEqual(first, object) {
					ambiguous[name] = true
					warn(file.Name, "the Service %s is defined twice, so it is left out", name)
				}
				services[name] = object
			}
		}
	}
	for _, object := range importedServices(c) {
		object.Namespace = cmp.Or(object.Namespace, own)
		name := service.Name{Namespace: object.Namespace, Name: object.Name}
		c.Table.Imports[name], services[name] = true, cmp.Or(services[name], object)
	}
	for name, object := range services {
		if ambiguous[name] {
			continue
		}
		inventory.AddService(object)
		if object.Spec.ClusterIP == corev1.ClusterIPNone && len(object.Spec.Selector) > 0 {
			inventory.AddSlice(declaredSlice(object))
		}
	}
	c.SetInventory(inventory)
	return skipped
}

// importedServices returns the Services that the gateway would make, without those that follow from a peer's offer.
func importedServices(c *catalog.Catalog) (services []*corev1.Service) {
	var imported []discovery.Import
	for _, item := range c.Items {
		if item.Import != nil {
			imported = append(imported, *item.Import)
		} else if f := item.FromPeer; f != nil && f.Ports != nil {
			fixed := discovery.Import{ConfigMap: f.ConfigMap, Service: f.Service}
			for _, port := range f.Ports {
				fixed.Ports = append(fixed.Ports, discovery.Port{Name: port.Name, Port: port.Number})
			}
			imported = append(imported, fixed)
		}
	}
	built, _ := discovery.Build(discovery.Gateway{}, imported) // lint.Across reports the conflicts
	for _, objects := range built {
		services = append(services, objects.Service)
	}
	return services
}

// declaredSlice has the target ports of a headless Service, at which clients reach it, as far as they are numbers.
func declaredSlice(object *corev1.Service) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: object.Namespace, Name: object.Name + " (declared)", // no real slice has such a name
		Labels: map[string]string{discoveryv1.LabelServiceName: object.Name, discoveryv1.LabelManagedBy: service.WrittenByKubernetes},
	}}
	for _, port := range object.Spec.Ports {
		if target := port.TargetPort; target.Type == intstr.Int && target.IntVal != 0 {
			protocol := cmp.Or(port.Protocol, corev1.ProtocolTCP)
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Port: &target.IntVal, Protocol: &protocol})
		}
	}
	return slice
}
