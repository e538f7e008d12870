package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
)

// The limits of an Offer. It is stored in an annotation, and the endpoints of a headless Service in one EndpointSlice.
const (
	MaxOffered      = 2000
	MaxOfferBytes   = 200 << 10
	MaxOfferedPorts = 100
	MaxMembers      = 500
)

// An Offer is the Services that one site has granted to another. It travels over links and is stored, so fields may be added but
// never changed.
type Offer struct {
	Services []Offered `json:"services,omitempty"` // sorted by namespace and name
	// Omitted counts the Services that did not fit.
	Omitted int `json:"omitted,omitempty"`
	// Unread are the namespaces whose Services the grants depend on, and which the gateway does not follow or cannot read.
	Unread []string `json:"unread,omitempty"`
	// Partial means that a mistake in a ConfigMap may have voided grants.
	Partial bool `json:"partial,omitempty"`
}

// An Offered is one Service of an Offer. It has none of the Service's labels or annotations.
type Offered struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Ports     []Port   `json:"ports"`
	Headless  bool     `json:"headless,omitempty"`
	Members   []Member `json:"members,omitempty"` // of a headless Service, sorted
}

// A Member is a pod that has a name in DNS. The Member with no name stands for all the pods that have none.
type Member struct {
	Name  string `json:"name,omitempty"`
	Ready bool   `json:"ready,omitempty"`
}

// Origin returns the Service's name at the site that has it.
func (o Offered) Origin() Name { return Name{o.Namespace, o.Name} }

// Keeping adds the Services of an earlier Offer that this one may lack only by mistake. Deleting their imports would lose their ClusterIPs.
func (o Offer) Keeping(earlier Offer) Offer {
	if !o.Partial && len(o.Unread) == 0 {
		return o
	}
	present := map[Name]bool{}
	for _, offered := range o.Services {
		present[offered.Origin()] = true
	}
	o.Services = slices.Clone(o.Services)
	for _, offered := range earlier.Services {
		if !present[offered.Origin()] && (o.Partial || slices.Contains(o.Unread, offered.Namespace)) {
			o.Services = append(o.Services, offered)
		}
	}
	slices.SortFunc(o.Services, func(a, b Offered) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return o
}

// Encode leaves out the last Services if the Offer is past its limits.
func (o Offer) Encode() []byte {
	for keep := min(len(o.Services), MaxOffered); ; keep = keep * 9 / 10 {
		o.Services, o.Omitted = o.Services[:keep], o.Omitted+len(o.Services)-keep
		if encoded, _ := json.Marshal(o); len(encoded) <= MaxOfferBytes || keep == 0 { // no field can fail to marshal
			return encoded
		}
	}
}

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// IsLabel reports whether text can be the name of a namespace, a Service, a pod or a port.
func IsLabel(text string) bool { return dnsLabel.MatchString(text) }

// DecodeOffer reads what another site has sent, which is not trusted. It refuses the whole of an Offer that has any fault.
func DecodeOffer(encoded []byte) (Offer, error) {
	var o Offer
	if len(encoded) > MaxOfferBytes {
		return Offer{}, fmt.Errorf("the offer is larger than %d bytes", MaxOfferBytes)
	}
	if err := json.Unmarshal(encoded, &o); err != nil {
		return Offer{}, fmt.Errorf("the offer cannot be read: %.200q", err.Error())
	}
	if len(o.Services) > MaxOffered {
		return Offer{}, fmt.Errorf("the offer has more than %d Services", MaxOffered)
	}
	if i := slices.IndexFunc(o.Unread, func(namespace string) bool { return !IsLabel(namespace) }); i >= 0 {
		return Offer{}, fmt.Errorf("the offer calls a namespace %.80q", o.Unread[i])
	}
	seen := map[Name]bool{}
	for _, offered := range o.Services {
		fault := offered.fault()
		if seen[offered.Origin()] {
			fault = "is listed twice"
		}
		if fault != "" {
			return Offer{}, fmt.Errorf("in the offer, the Service %.140q %s", offered.Origin().String(), fault)
		}
		seen[offered.Origin()] = true
	}
	return o, nil
}

func (o Offered) fault() string {
	switch {
	case !IsLabel(o.Namespace) || !IsLabel(o.Name):
		return "has no valid name"
	case len(o.Ports) == 0 || len(o.Ports) > MaxOfferedPorts:
		return fmt.Sprintf("must have between 1 and %d ports", MaxOfferedPorts)
	case len(o.Members) > MaxMembers || !o.Headless && len(o.Members) > 0:
		return "has too many pods"
	}
	for i, port := range o.Ports {
		clashes := func(other Port) bool {
			return other.Number == port.Number || other.Name == port.Name && port.Name != ""
		}
		if port.Number == 0 || port.Name != "" && !IsLabel(port.Name) || slices.ContainsFunc(o.Ports[:i], clashes) {
			return "has an invalid port"
		}
	}
	for i, member := range o.Members {
		if member.Name != "" && !IsLabel(member.Name) || i > 0 && member.Name <= o.Members[i-1].Name {
			return "has an invalid pod"
		}
	}
	return ""
}
