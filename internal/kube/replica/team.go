package replica

import (
	"net/netip"

	"github.com/postern-dev/postern/internal/kube/report"
)

// A Team is what a replica knows of all replicas. The zero Team is a gateway that
// takes part in no election, and so writes for itself.
type Team struct {
	// Follower is set while another replica may be the one to write.
	Follower bool
	// ByReports means that an address serves only the ports that Members say.
	ByReports bool
	Members   []Member
}

// A Member is a replica whose report is fresh.
type Member struct {
	IPs                 []netip.Addr
	Ports, LeavingPorts report.Ports
}
