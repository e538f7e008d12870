// Package service describes Kubernetes Services as decisions need them: their names in DNS, their ports and their endpoints. It
// does no I/O, and must not import a Kubernetes package.
package service

import (
	"net/netip"
	"slices"
)

// A Name identifies a Service or an EndpointSlice. The zero Name stands for none.
type Name struct{ Namespace, Name string }

// String returns NAMESPACE/NAME, or "" for the zero Name.
func (n Name) String() string {
	if n == (Name{}) {
		return ""
	}
	return n.Namespace + "/" + n.Name
}

// A Backing is what a Service leads to.
type Backing uint8

// The backings.
const (
	// Manual is a Service with no pod selector, whose EndpointSlices are written by somebody else than Kubernetes.
	Manual Backing = iota
	Pods
	ExternalName
)

// A Service holds the fields of a Kubernetes Service that decisions read. It is not changed once it is in a table.
type Service struct {
	Name       Name
	Labels     map[string]string
	Backing    Backing
	Headless   bool
	Deleting   bool // it has a deletionTimestamp
	ClusterIPs []netip.Addr
	Ports      []Port
	// LabelledBy has the field manager of each label. It is for the audit log.
	LabelledBy map[string]string
}

// A Port is a TCP port of a Service or, with the same Name, the target port in one of its slices.
type Port struct {
	Name   string `json:"name,omitempty"`
	Number uint16 `json:"port"`
}

// PortNamed finds a port by its name, which may be empty.
func PortNamed(ports []Port, name string) (Port, bool) {
	return findPort(ports, func(p Port) bool { return p.Name == name })
}

// PortNumbered finds a port by its number.
func PortNumbered(ports []Port, number uint16) (Port, bool) {
	return findPort(ports, func(p Port) bool { return p.Number == number })
}

func findPort(ports []Port, matches func(Port) bool) (Port, bool) {
	if i := slices.IndexFunc(ports, matches); i >= 0 {
		return ports[i], true
	}
	return Port{}, false
}

// A Slice holds the fields of an EndpointSlice that decisions read. It is not changed once it is in a table.
type Slice struct {
	Service Name
	// Writer is the value of the label endpointslice.kubernetes.io/managed-by.
	Writer    string
	Ports     []Port
	Endpoints []Endpoint // sorted by address
}

// GatewayLabel is on every Service that a gateway has generated for an import.
const GatewayLabel = "postern.dev/gateway"

// The writers of slices that are not hand-made.
const (
	WrittenByKubernetes = "endpointslice-controller.k8s.io"
	WrittenByPostern    = "postern.dev"
)

// An Endpoint is one address behind a Service.
type Endpoint struct {
	IP       netip.Addr
	Hostname string
	Ready    bool
}

// Find returns the endpoint that has an address. A nil Slice has none.
func (s *Slice) Find(ip netip.Addr) (Endpoint, bool) {
	if s == nil {
		return Endpoint{}, false
	}
	i, found := slices.BinarySearchFunc(s.Endpoints, ip, func(e Endpoint, ip netip.Addr) int { return e.IP.Compare(ip) })
	if !found {
		return Endpoint{}, false
	}
	return s.Endpoints[i], true
}

// Has reports whether an address is one of the slice's endpoints.
func (s *Slice) Has(ip netip.Addr) bool {
	_, found := s.Find(ip)
	return found
}
