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

// ServicePorts returns a Service's TCP ports. If only is not nil, it selects them by name or number.
func (g *Installation) ServicePorts(ctx context.Context, name types.NamespacedName, only []string,
	warn func(format string, args ...any),
) ([]discovery.Port, error) {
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
