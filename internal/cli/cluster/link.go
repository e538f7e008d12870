package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/retry"
)

// An Export is a Service that is to be linked.
type Export struct {
	// Ports are those of the Service, and ClientPorts those at which its name answers. They differ only if it is Headless.
	Ports, ClientPorts []discovery.Port
	Headless           bool
	// Unready means that it is known to have no ready endpoint.
	Unready bool
}

// Export reads a Service and its TCP ports. If only is not nil, it selects them by name or number.
func (g *Installation) Export(ctx context.Context, name types.NamespacedName, only []string, warn func(format string, args ...any),
) (Export, error) {
	object, err := g.Clientset.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return Export{}, fmt.Errorf("namespace %s: Service %q not found (%s)", name.Namespace, name.Name, g.suggestService(ctx, name))
	} else if err != nil {
		return Export{}, listwatch.Explain("get", "the Service "+name.String(), err)
	}
	seen := g.endpointsOf(ctx, name)
	export := Export{
		Headless: catalog.ServiceOf(object).Headless,
		Unready:  seen.listed && seen.ready == 0 && object.Spec.Type != corev1.ServiceTypeExternalName,
	}
	export.Ports, err = tcpPorts(object, only, warn)
	for _, port := range export.Ports {
		i := slices.IndexFunc(object.Spec.Ports, func(p corev1.ServicePort) bool { return p.Name == port.Name })
		if target, found := service.PortNamed(seen.ports, port.Name); export.Headless && found {
			port.Port = target.Number
		} else if target := object.Spec.Ports[i].TargetPort; export.Headless && target.IntVal != 0 {
			port.Port = uint16(target.IntVal)
		} else if export.Headless && target.StrVal != "" {
			warn("no pod of %s says which port %s is, so %d is assumed: repeat the command once one runs", name, target.StrVal, port.Port)
		}
		if !slices.ContainsFunc(export.ClientPorts, func(p discovery.Port) bool { return p.Port == port.Port }) {
			export.ClientPorts = append(export.ClientPorts, port)
		}
	}
	return export, err
}

// endpoints sum up the EndpointSlices of a Service.
type endpoints struct {
	listed     bool
	all, ready int
	ports      []service.Port
}

func (g *Installation) endpointsOf(ctx context.Context, name types.NamespacedName) (seen endpoints) {
	ofService := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + name.Name}
	if list, err := g.Clientset.DiscoveryV1().EndpointSlices(name.Namespace).List(ctx, ofService); err == nil {
		seen.listed = true
		for i := range list.Items {
			seen.add(catalog.SliceOf(&list.Items[i]))
		}
	}
	return seen
}

func (e *endpoints) add(slice *service.Slice) {
	e.ports = append(e.ports, slice.Ports...)
	for _, endpoint := range slice.Endpoints {
		e.all++
		if endpoint.Ready {
			e.ready++
		}
	}
}

func tcpPorts(service *corev1.Service, only []string, warn func(format string, args ...any)) ([]discovery.Port, error) {
	name := listwatch.NameOf(service)
	var ports []discovery.Port
	missing := slices.Clone(only)
	for _, port := range service.Spec.Ports {
		named := func(text string) bool { return text == port.Name || text == strconv.Itoa(int(port.Port)) }
		switch {
		case only != nil && !slices.ContainsFunc(only, named):
		case port.Protocol != corev1.ProtocolTCP:
			warn("port %d/%s is left out: postern carries only TCP", port.Port, port.Protocol)
		default:
			ports = append(ports, discovery.Port{Name: port.Name, Port: uint16(port.Port)})
			missing = slices.DeleteFunc(missing, named)
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the Service %s has no TCP port %s", name, missing[0])
	} else if ports == nil {
		return nil, fmt.Errorf("the Service %s has no TCP port", name)
	}
	return ports, nil
}

// suggestService names a similar Service, if it has permission to list them.
func (g *Installation) suggestService(ctx context.Context, missing types.NamespacedName) string {
	var names []string
	if list, err := g.Clientset.CoreV1().Services(missing.Namespace).List(ctx, metav1.ListOptions{}); err == nil {
		for _, service := range list.Items {
			names = append(names, service.Name)
		}
	}
	if near := spelling.Nearest(missing.Name, names); near != "" {
		return "did you mean " + near + "." + missing.Namespace + "?"
	}
	return "write SERVICE.NAMESPACE, and check --from"
}

// Poll repeats check until it succeeds. At the deadline it returns the last error.
func Poll(ctx context.Context, deadline time.Time, check func() error) error {
	for {
		if err := check(); err == nil || time.Now().After(deadline) || !retry.Sleep(ctx, 200*time.Millisecond) {
			return err
		}
	}
}

// CheckEnforced returns the reason why one of the ConfigMaps is not Enforced, or nil.
func (s *Snapshot) CheckEnforced(configMaps []*corev1.ConfigMap) error {
	// An import fails whenever another ConfigMap of its link does, and the other's cause is more specific.
	var importErr error
	for _, status := range s.Status(time.Now()) {
		wanted := slices.ContainsFunc(configMaps, func(cm *corev1.ConfigMap) bool { return cm.Name == status.Name })
		if !wanted || status.Enforced().Status == metav1.ConditionTrue {
			continue
		}
		err := fmt.Errorf("%s: %s", status.Name, status.Cause())
		if status.Kind != configmap.Service {
			return err
		}
		importErr = err
	}
	return importErr
}

// CheckLink returns the reason why a replica's link to a peer is down, or nil. CheckEnforced does not report a link that is still
// connecting, because that is not a failure of its rule.
func (s *Snapshot) CheckLink(login, address string) error {
	for _, r := range s.Replicas {
		for _, link := range r.Links {
			peer, _, _ := strings.Cut(link.Peer, " via ")
			if !link.Up && strings.HasSuffix(peer, login+"@"+address) {
				return fmt.Errorf("%s: %s: %s", r.Pod, link.Peer, link.Error)
			}
		}
	}
	return nil
}

// An Owner says who manages a Service.
type Owner int

// The Owners of a Service.
const (
	Nobody Owner = iota // there is no such Service
	ThisGateway
	SomeoneElse
)

// OwnerOf returns who manages a Service.
func (g *Installation) OwnerOf(ctx context.Context, name types.NamespacedName) (Owner, error) {
	service, err := g.Clientset.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Nobody, nil
	case err != nil:
		return Nobody, listwatch.Explain("get", "the Service "+name.String(), err)
	case discovery.Labels(types.NamespacedName{Namespace: g.Namespace, Name: g.ServiceName}).AsSelector().Matches(labels.Set(service.Labels)):
		return ThisGateway, nil
	}
	return SomeoneElse, nil
}
