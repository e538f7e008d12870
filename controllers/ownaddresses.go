package controllers

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// followOwnAddresses keeps up with a machine that joins a network or a VPN.
func (r *RuntimeController) followOwnAddresses(ctx context.Context) {
	for {
		select {
		case <-time.After(5 * time.Second):
			r.noteOwnAddresses()
		case <-ctx.Done():
			return
		}
	}
}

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
