package replica

import (
	"github.com/postern-dev/postern/discovery"
)

// A Team is what a replica knows about all replicas. The zero Team describes a gateway that takes part in no election, and so
// acts as the leader.
type Team struct {
	// Follower is set while another replica may be the leader.
	Follower bool
	// ByReports means that an address serves only the ports that Members lists for it.
	ByReports bool
	Members   []discovery.Replica // those whose report has not expired
	// Offers has, for the pod of each of those, the peers whose offers it receives.
	Offers map[string][]string
}
