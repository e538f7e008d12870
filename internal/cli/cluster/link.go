package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/spelling"
	"github.com/postern-dev/postern/internal/retry"
)

// ServicePorts returns a Service's TCP ports: all, or those that only names or numbers.
func (g *Installation) ServicePorts(ctx context.Context, name types.NamespacedName, only []string, skipped func(note string)) ([]discovery.Port, error) {
	service, err := g.Clientset.CoreV1().Services(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("namespace %s: Service %q not found (%s)", name.Namespace, name.Name, g.suggestService(ctx, name))
	} else if err != nil {
		return nil, listwatch.Explain("get", "the Service "+name.String(), err)
	}
	var ports []discovery.Port
	missing := slices.Clone(only)
	for _, port := range service.Spec.Ports {
		named := func(text string) bool { return text == port.Name || text == strconv.Itoa(int(port.Port)) }
		switch {
		case only != nil && !slices.ContainsFunc(only, named):
		case port.Protocol != corev1.ProtocolTCP:
			skipped(fmt.Sprintf("port %d/%s is left out: postern carries only TCP", port.Port, port.Protocol))
		default:
			ports, missing = append(ports, discovery.Port{Name: port.Name, Port: uint16(port.Port)}), slices.DeleteFunc(missing, named)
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

// Poll returns nil once check does, and at the deadline its last error.
func Poll(ctx context.Context, deadline time.Time, check func() error) error {
	for {
		if err := check(); err == nil || time.Now().After(deadline) || !retry.Sleep(ctx, 200*time.Millisecond) {
			return err
		}
	}
}

// Runs says why one of the ConfigMaps is not Enforced, or is nil.
func (g *Installation) Runs(ctx context.Context, configMaps []*corev1.ConfigMap) error {
	snapshot, err := g.Snapshot(ctx)
	if err != nil {
		return err
	} else if snapshot.ReplicasErr != nil {
		return snapshot.ReplicasErr
	}
	// An import is only as good as the rest, which has the better causes.
	var ofImport error
	for _, status := range snapshot.Status(time.Now()) {
		if status.Enforced().Status == metav1.ConditionTrue || !slices.ContainsFunc(configMaps, func(cm *corev1.ConfigMap) bool { return cm.Name == status.Name }) {
			continue
		}
		err := fmt.Errorf("%s: %s", status.Name, status.Cause())
		if status.Kind != configmap.Service {
			return err
		}
		ofImport = err
	}
	return ofImport
}

// Reaches says why a replica has no link to the peer at an address, or is nil. A link
// that is still connecting is no failure of its rule, so Runs does not tell.
func (g *Installation) Reaches(ctx context.Context, login, address string) error {
	replicas, err := g.Replicas(ctx)
	for _, r := range replicas {
		for _, link := range r.Links {
			if !link.Up && strings.HasSuffix(link.Peer, login+"@"+address) {
				return fmt.Errorf("%s: %s: %s", r.Pod, link.Peer, link.Error)
			}
		}
	}
	return err
}

// An Owner is whose a Service is.
type Owner int

// The Owners of a Service.
const (
	Nobody Owner = iota // there is no such Service
	ThisGateway
	SomeoneElse
)

// OwnerOf looks a Service up.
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
