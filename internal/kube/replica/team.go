package replica

import (
	"net/netip"

	"github.com/postern-dev/postern/internal/kube/report"
)

// A Team is what a replica knows about all replicas. The zero Team describes a gateway that takes part in no election, and so
// acts as the leader.
type Team struct {
	// Follower is set while another replica may be the leader.
	Follower bool
	// ByReports means that an address serves only the ports that Members lists for it.
	ByReports bool
	Members   []Member
}

// A Member is a replica whose report has not expired.
type Member struct {
	IPs                 []netip.Addr
	Ports, LeavingPorts report.Ports
}
