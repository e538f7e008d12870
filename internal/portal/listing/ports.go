package listing

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
)

// The local ports need no root, and lie above most servers' ports and below the ports that systems give to outgoing connections.
const firstPort, portCount = 10000, 20000

// IsLocalPort reports whether a port is one that a listing may give. A client checks that, so that a gateway cannot make it listen where
// local programs expect some other server.
func IsLocalPort(port uint16) bool { return firstPort <= port && port < firstPort+portCount }

// assignPorts derives each target's local port from its name and its gateway alone, so that it is the same tomorrow, and differs from
// that of the same name at another gateway. People save these ports in their tools, so the derivation must never change.
//
// Targets that get the same port all take their next choice. If one of them kept it, a port that somebody has saved could start to lead to
// another target.
func assignPorts(gateway string, targets []string) map[string]uint16 {
	ports, used := make(map[string]uint16, len(targets)), map[uint16]bool{}
	waiting := slices.Compact(slices.Sorted(slices.Values(targets)))
	for round := 0; len(waiting) > 0; round++ { // MostListed leaves most ports free
		claims := map[uint16][]string{}
		for _, target := range waiting {
			port := choice(gateway, target, round)
			claims[port] = append(claims[port], target)
		}
		waiting = nil
		for port, claimants := range claims {
			if len(claimants) == 1 && !used[port] {
				ports[claimants[0]] = port
			} else {
				waiting = append(waiting, claimants...)
			}
			used[port] = true
		}
	}
	return ports
}

func choice(gateway, target string, round int) uint16 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %d", gateway, target, round))
	return firstPort + uint16(binary.BigEndian.Uint32(sum[:])%portCount)
}
