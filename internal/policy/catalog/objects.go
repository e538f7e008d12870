package catalog

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/service"
)

// This file converts Kubernetes objects into the types that the table holds.

// ServiceOf returns the fields of a Service that decisions read.
func ServiceOf(object *corev1.Service) *service.Service {
	svc := &service.Service{
		Name:     service.Name{Namespace: object.Namespace, Name: object.Name},
		Labels:   object.Labels,
		Headless: object.Spec.ClusterIP == corev1.ClusterIPNone || slices.Contains(object.Spec.ClusterIPs, corev1.ClusterIPNone),
		Deleting: object.DeletionTimestamp != nil,
	}
	svc.LabelledBy = labelWriters(object)
	if object.Spec.Type == corev1.ServiceTypeExternalName { // Kubernetes ignores its selector
		svc.Backing = service.ExternalName
	} else if len(object.Spec.Selector) > 0 {
		svc.Backing = service.Pods
	}
	for _, text := range append([]string{object.Spec.ClusterIP}, object.Spec.ClusterIPs...) {
		if ip, valid := parseObjectIP(text); valid && !slices.Contains(svc.ClusterIPs, ip) {
			svc.ClusterIPs = append(svc.ClusterIPs, ip)
		}
	}
	for _, port := range object.Spec.Ports {
		if cmp.Or(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			svc.Ports = append(svc.Ports, service.Port{Name: port.Name, Number: uint16(port.Port)})
		}
	}
	return svc
}

// SliceOf returns the fields of an EndpointSlice that decisions read, or nil if it belongs to no Service.
func SliceOf(object *discoveryv1.EndpointSlice) *service.Slice {
	owner := object.Labels[discoveryv1.LabelServiceName]
	if owner == "" {
		return nil
	}
	slice := &service.Slice{
		Service:   service.Name{Namespace: object.Namespace, Name: owner},
		Writer:    object.Labels[discoveryv1.LabelManagedBy],
		Endpoints: make([]service.Endpoint, 0, len(object.Endpoints)),
	}
	for _, port := range object.Ports {
		if port.Port != nil && ptr.Deref(port.Protocol, corev1.ProtocolTCP) == corev1.ProtocolTCP {
			slice.Ports = append(slice.Ports, service.Port{Name: ptr.Deref(port.Name, ""), Number: uint16(*port.Port)})
		}
	}
	for _, endpoint := range object.Endpoints {
		for _, text := range endpoint.Addresses {
			if ip, valid := parseObjectIP(text); valid {
				slice.Endpoints = append(slice.Endpoints,
					service.Endpoint{IP: ip, Hostname: ptr.Deref(endpoint.Hostname, ""), Ready: ptr.Deref(endpoint.Conditions.Ready, true)})
			}
		}
	}
	slices.SortStableFunc(slice.Endpoints, func(a, b service.Endpoint) int { return a.IP.Compare(b.IP) })
	return slice
}

// parseObjectIP reads an address as Kubernetes does, which accepts leading zeros.
func parseObjectIP(text string) (netip.Addr, bool) {
	ip, valid := netip.AddrFromSlice(netutils.ParseIPSloppy(text))
	return ip.Unmap(), valid
}

func parseSelector(text string) (access.LabelSelector, error) {
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, err
	}
	return func(set map[string]string) bool { return selector.Matches(labels.Set(set)) }, nil
}
