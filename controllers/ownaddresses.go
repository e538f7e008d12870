package controllers

import (
	"net"
	"net/netip"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// ownAddressInterval is how often the interfaces are listed again, because a machine can join a network or a VPN.
const ownAddressInterval = 5 * time.Second

func (r *RuntimeController) noteOwnAddresses() {
	addresses, err := net.InterfaceAddrs()
	if err != nil {
		r.conf.Logger.Error(err, "cannot list this machine's addresses")
		return
	}
	var own []netip.Addr
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			own = append(own, prefix.Addr().Unmap())
		}
	}
	r.state.SetGatewayAddrs("the gateway's addresses", func(s *access.GatewayAddrs) { s.Own = own })()
}
