package ownservice

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestAServiceGivesItsPublicAddressAndEveryAddressThatLeadsToIt(t *testing.T) {
	balancers := Hosts{"lb.example": {netip.MustParseAddr("::ffff:192.0.2.8"), netip.MustParseAddr("192.0.2.7")}}
	for _, c := range []struct{ service, public, addresses string }{
		{`{}`, "", "{[] [] []}"},
		{`{spec: {clusterIPs: [None], ports: [{port: 2222}]}}`, "", "{[] [] []}"},
		{`{spec: {clusterIPs: [10.96.0.9, "fd00::9"], ports: [{port: 2222}]}}`, "", "{[10.96.0.9 fd00::9] [] []}"},
		{
			`{spec: {ports: [{name: other, port: 80, nodePort: 30080}, {name: ssh, port: 2222, nodePort: 30022}]}}`,
			"[fd00::1]:30022", "{[] [] [30080 30022]}",
		},
		{`{spec: {externalIPs: [192.0.2.5], ports: [{port: 22}]}}`, "192.0.2.5:22", "{[] [192.0.2.5:22] []}"},
		{
			`{spec: {ports: [{port: 22, nodePort: 30022}]}, status: {loadBalancer: {ingress: [{hostname: lb.example}, {ip: 192.0.2.6}]}}}`,
			"lb.example:22", "{[] [192.0.2.6:22 192.0.2.7:22 192.0.2.8:22] [30022]}",
		},
	} {
		var service corev1.Service
		if err := yaml.UnmarshalStrict([]byte(c.service), &service); err != nil {
			t.Fatal(err)
		}
		public, addresses := PublicAddress(&service, "fd00::1"), fmt.Sprint(Addresses(&service, balancers))
		if public != c.public || addresses != c.addresses {
			t.Errorf("%s: got %q and %s, want %q and %s", c.service, public, addresses, c.public, c.addresses)
		}
	}
}
