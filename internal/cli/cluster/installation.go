// Package cluster gives the commands access to a gateway through the API server: its ConfigMaps, its replicas' reports and its
// address. It must not import a server.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/kube/ownservice"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// An Installation is one gateway in one cluster.
type Installation struct {
	Config      *rest.Config
	Clientset   kubernetes.Interface
	Context     string // of the kubeconfig; empty in a pod
	Namespace   string
	ServiceName string
	// LabelKey, if empty, is the one that the replicas report.
	LabelKey string
}

// A Replica is a gateway process that has not deleted its Lease, and whose pod is not known to be gone.
type Replica struct {
	report.Report
	Lease   string    `json:"lease,omitempty"`
	Renewed time.Time `json:"renewed,omitzero"`
	// Error is set if the report is missing, is out of date or cannot be read.
	Error string `json:"trouble,omitempty"`
}

// Working reports whether the replica has a current report.
func (r Replica) Working() bool { return r.Error == "" }

// Enforces reports whether the replica enforces the ConfigMaps of a kind up to a resourceVersion.
func (r Replica) Enforces(kind configmap.Kind, version string) bool {
	order, err := resourceversion.CompareResourceVersion(r.Enforced[kind], version)
	return err == nil && order >= 0
}

const noReplica = "no gateway is running"

// Where names the gateway's namespace and cluster, for messages.
func (g *Installation) Where() string {
	if g.Context == "" {
		return "namespace " + g.Namespace
	}
	return "namespace " + g.Namespace + " of context " + g.Context
}

// NoReplica returns the error for a command that needs a running gateway and finds none.
func (g *Installation) NoReplica() error {
	return fmt.Errorf("%s in %s: no Lease has the label %s=%s (check -n, --context and --service-name)",
		noReplica, g.Where(), report.Label, g.ServiceName)
}

// Replicas returns the replicas, sorted by pod name.
func (g *Installation) Replicas(ctx context.Context) ([]Replica, error) {
	own := metav1.ListOptions{LabelSelector: report.Label + "=" + g.ServiceName}
	leases, err := g.leases().List(ctx, own)
	if err != nil {
		return nil, listwatch.Explain("list", "leases", err)
	}
	replicas := []Replica{}
	for _, lease := range leases.Items {
		r := Replica{Lease: lease.Name, Renewed: cmp.Or(lease.Spec.RenewTime, &metav1.MicroTime{}).Time}
		if r.Report, err = report.Decode(lease.Annotations[report.Annotation]); err != nil {
			r.Report, r.Error = report.Report{Pod: *cmp.Or(lease.Spec.HolderIdentity, &lease.Name)}, err.Error()
		}
		if time.Since(r.Renewed) > report.Lifetime {
			if g.podIsGone(ctx, &lease) {
				continue
			}
			r.Error = fmt.Sprintf("its report has expired: it is frozen, dead or cut off from the API server since %s "+
				"(if it will not return, delete the Lease %s)", r.Renewed.UTC().Format(time.RFC3339), lease.Name)
		}
		replicas = append(replicas, r)
	}
	g.dropLostVersions(ctx, replicas)
	replicas = g.addUnreported(ctx, replicas)
	slices.SortFunc(replicas, func(a, b Replica) int { return cmp.Compare(a.Pod, b.Pod) })
	return replicas, nil
}

// addUnreported adds the ready pods behind the gateway's Service that have no Lease, because they still accept logins. Without
// permission to list EndpointSlices it adds none.
func (g *Installation) addUnreported(ctx context.Context, replicas []Replica) []Replica {
	own := metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + g.ServiceName}
	list, err := g.Clientset.DiscoveryV1().EndpointSlices(g.Namespace).List(ctx, own)
	if err != nil {
		return replicas
	}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			pod, ready := endpoint.TargetRef, endpoint.Conditions.Ready
			if pod == nil || pod.Kind != "Pod" || ready != nil && !*ready {
				continue
			}
			ofEndpoint := func(ip netip.Addr) bool { return slices.Contains(endpoint.Addresses, ip.String()) }
			if !slices.ContainsFunc(replicas, func(r Replica) bool { return r.Pod == pod.Name || slices.ContainsFunc(r.IPs, ofEndpoint) }) {
				const cause = "its pod is ready, but it has no Lease (see its log)"
				replicas = append(replicas, Replica{Report: report.Report{Pod: pod.Name}, Error: cause})
			}
		}
	}
	return replicas
}

// podIsGone detects a deleted pod before the garbage collector removes its Lease. Without permission to get pods it returns false.
func (g *Installation) podIsGone(ctx context.Context, lease *coordinationv1.Lease) bool {
	if len(lease.OwnerReferences) != 1 || lease.OwnerReferences[0].Kind != "Pod" {
		return false
	}
	pod, err := g.Clientset.CoreV1().Pods(g.Namespace).Get(ctx, lease.OwnerReferences[0].Name, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || err == nil && pod.UID != lease.OwnerReferences[0].UID
}

// newest returns the replica that reported last, or the zero Replica.
func newest(replicas []Replica) (last Replica) {
	for _, r := range replicas {
		if r.Version != 0 && r.Renewed.After(last.Renewed) {
			last = r
		}
	}
	return last
}

// A Snapshot is the state of a gateway at one moment.
type Snapshot struct {
	Gateway    *Installation
	ConfigMaps []*corev1.ConfigMap // all in the namespace
	Settings   configmap.Settings
	Replicas   []Replica
	// ReplicasErr says why the replicas are not known. Settings are then the defaults.
	ReplicasErr error
	// ScopeAssumed means that no replica has reported, so that Settings.Services is that of a pod in the namespace.
	ScopeAssumed bool
	// Inventory has no Services until ReadServices is called, and no sign-ins until ReadSignIns is.
	Inventory catalog.Inventory

	records  map[string]*coordinationv1.Lease // by name
	imported importedObjects
}

// Snapshot reads the gateway's current state. It needs only permission to list ConfigMaps.
func (g *Installation) Snapshot(ctx context.Context) (*Snapshot, error) {
	list, err := g.Clientset.CoreV1().ConfigMaps(g.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, listwatch.Explain("list", "configmaps in "+g.Where(), err)
	}
	s := &Snapshot{Gateway: g}
	for i := range list.Items {
		s.ConfigMaps = append(s.ConfigMaps, &list.Items[i])
	}
	s.Replicas, s.ReplicasErr = g.Replicas(ctx)
	s.Settings = newest(s.Replicas).Settings
	g.LabelKey = cmp.Or(g.LabelKey, s.Settings.LabelKey, configmap.DefaultLabelKey)
	s.Settings.LabelKey, s.Settings.Namespace = g.LabelKey, g.Namespace
	s.Settings.SocketDir = cmp.Or(s.Settings.SocketDir, configmap.DefaultSocketDir)
	s.takeScope()
	return s, nil
}

// CheckRead returns an error if it is known that no gateway reads the snapshot's ConfigMaps.
func (s *Snapshot) CheckRead() error {
	reported := newest(s.Replicas).Settings.LabelKey
	switch {
	case s.ReplicasErr == nil && len(s.Replicas) == 0:
		return s.Gateway.NoReplica()
	case reported != "" && reported != s.Settings.LabelKey:
		return fmt.Errorf("the gateway in %s reads the label %s, not %s (leave out --label-key)",
			s.Gateway.Where(), reported, s.Settings.LabelKey)
	}
	return nil
}

// CheckWorking returns an error unless a gateway is known to read the snapshot's ConfigMaps now.
func (s *Snapshot) CheckWorking() error {
	switch unread := s.CheckRead(); {
	case unread != nil:
		return unread
	case s.ReplicasErr != nil:
		return fmt.Errorf("cannot tell whether a gateway runs in %s: %w", s.Gateway.Where(), s.ReplicasErr)
	case !slices.ContainsFunc(s.Replicas, Replica.Working):
		return fmt.Errorf("no replica of the gateway in %s is known to be working (see postern status)", s.Gateway.Where())
	}
	return nil
}

// Address returns the address of the gateway's SSH port from outside its cluster, or "" if it is unknown.
func (g *Installation) Address(ctx context.Context, replicas []Replica) string {
	if public := newest(replicas).PublicAddress; public != "" {
		if _, _, err := net.SplitHostPort(public); err != nil {
			return net.JoinHostPort(public, "22")
		}
		return public
	}
	service, err := g.Clientset.CoreV1().Services(g.Namespace).Get(ctx, g.ServiceName, metav1.GetOptions{})
	if err != nil {
		return ""
	}
	node := ""
	if service.Spec.Type == corev1.ServiceTypeNodePort {
		node = g.nodeAddress(ctx)
	}
	return ownservice.PublicAddress(service, node)
}

func (g *Installation) nodeAddress(ctx context.Context) string {
	nodes, err := g.Clientset.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 20})
	if err != nil {
		return ""
	}
	for _, wanted := range []corev1.NodeAddressType{corev1.NodeExternalIP, corev1.NodeInternalIP} {
		for _, node := range nodes.Items {
			for _, address := range node.Status.Addresses {
				if address.Type == wanted {
					return address.Address
				}
			}
		}
	}
	return ""
}
