package imports

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/address"
)

const (
	// RestTime is how long a freed port is not given to another Service, so that a stale endpoint leads nowhere.
	RestTime = 10 * time.Minute
	// A Ledger is stored in an annotation. Resting ports count, and one peer cannot have them all.
	maxSlots, maxSlotsOfPeer = 4096, 3072
)

// A PortRange is the gateway's ports that imports from peers may use.
type PortRange struct{ First, Last uint16 }

// DefaultPorts lie below the node ports, and below those that Linux gives to outgoing connections.
var DefaultPorts = PortRange{20000, 29999}

func (r PortRange) String() string { return fmt.Sprint(r.First, "-", r.Last) }

// ParsePortRange reads FIRST-LAST.
func ParsePortRange(text string) (r PortRange, err error) {
	first, last, _ := strings.Cut(text, "-")
	var errFirst, errLast error
	r.First, errFirst = address.Port(strings.TrimSpace(first))
	r.Last, errLast = address.Port(strings.TrimSpace(last))
	if errFirst != nil || errLast != nil || r.First > r.Last {
		return r, fmt.Errorf("%q is not a range of ports such as %s", text, DefaultPorts)
	}
	return r, nil
}

// An owner identifies a Mirror by its name and by where it leads. It is made of hashes, which keep a Ledger small.
type owner struct{ peer, service string }

func (m Mirror) owner() owner {
	hash := func(bytes int, text string) string {
		sum := sha256.Sum256([]byte(text))
		return base64.RawURLEncoding.EncodeToString(sum[:bytes])
	}
	return owner{hash(3, m.Peer), hash(12, m.Peer+" "+m.Host+" "+m.Service.String())}
}

// A use is one port of a Mirror.
type use struct {
	owner
	port uint16
}

type slot struct {
	gatewayPort uint16
	freed       int64 // in Unix seconds, or 0 while it is in use
}

// A Ledger says which port of the gateway each port of a Mirror has. The leader keeps it, and every replica follows it. It is never
// changed in place.
type Ledger struct{ slots map[use]slot }

// PortOf returns the gateway's port for a port of a Mirror, or 0.
func (l Ledger) PortOf(m Mirror, port uint16) uint16 {
	if s := l.slots[use{m.owner(), port}]; s.freed == 0 {
		return s.gatewayPort
	}
	return 0
}

// Ports returns those of the gateway that are in use or resting.
func (l Ledger) Ports() map[uint16]bool {
	ports := make(map[uint16]bool, len(l.slots))
	for _, s := range l.slots {
		ports[s.gatewayPort] = true
	}
	return ports
}

func (l Ledger) owners() map[owner]bool {
	owners := map[owner]bool{}
	for u, s := range l.slots {
		owners[u.owner] = owners[u.owner] || s.freed == 0
	}
	return owners
}

// Equal reports whether two Ledgers say the same.
func (l Ledger) Equal(other Ledger) bool { return maps.Equal(l.slots, other.slots) }

// Constraints say which ports of the gateway a Ledger may use.
type Constraints struct {
	Range PortRange
	// Busy are ports that a rule or another import names, that something listens on, or that a Service still leads to. A Mirror keeps one
	// that it has, but gets none anew.
	Busy map[uint16]bool
	// Kept are not freed although no Mirror has them, as the ConfigMap of theirs cannot be read.
	Kept map[uint16]bool
}

// Assign returns the Ledger for the Mirrors. Each keeps its ports, and gets back those of its own that are resting. One that does not
// fit has no ports.
func (l Ledger) Assign(mirrors []Mirror, c Constraints, now time.Time) Ledger {
	next := Ledger{make(map[use]slot, len(l.slots))}
	held, ofPeer := map[uint16]bool{}, map[string]int{}
	put := func(u use, s slot) {
		next.slots[u], held[s.gatewayPort] = s, true
		ofPeer[u.peer]++
	}
	for u, s := range l.slots {
		if !c.Kept[s.gatewayPort] {
			s.freed = cmp.Or(s.freed, now.Unix())
		}
		if s.freed == 0 || now.Sub(time.Unix(s.freed, 0)) < RestTime {
			put(u, s)
		}
	}

	free := int(c.Range.First)
	for _, mirror := range mirrors {
		for _, m := range mirror.Forwarders() {
			for _, port := range m.Ports {
				u := use{m.owner(), port.Number}
				if s, found := next.slots[u]; found {
					next.slots[u] = slot{gatewayPort: s.gatewayPort}
					continue
				}
				for free <= int(c.Range.Last) && (held[uint16(free)] || c.Busy[uint16(free)]) {
					free++
				}
				if free <= int(c.Range.Last) && len(next.slots) < maxSlots && ofPeer[u.peer] < maxSlotsOfPeer {
					put(u, slot{gatewayPort: uint16(free)})
				}
			}
		}
	}
	return next
}

// NoPortCause says why Assign may leave a Mirror without a port.
func NoPortCause(r PortRange) string {
	return fmt.Sprintf("the gateway has no port left for it (--import-ports is %s; imports may use %d, those of one peer %d, "+
		"and a freed port rests for %.0f minutes)", r, maxSlots, maxSlotsOfPeer, RestTime.Minutes())
}

const slotFormat = "%d %s %s %d %d\n"

// Encode returns a line for each of the gateway's ports. The format is stored, and must not change.
func (l Ledger) Encode() string {
	var text strings.Builder
	byPort := func(a, b use) int { return cmp.Compare(l.slots[a].gatewayPort, l.slots[b].gatewayPort) }
	for _, u := range slices.SortedFunc(maps.Keys(l.slots), byPort) {
		fmt.Fprintf(&text, slotFormat, l.slots[u].gatewayPort, u.peer, u.service, u.port, l.slots[u].freed)
	}
	return text.String()
}

// DecodeLedger passes over a line that it cannot read, or that repeats a port. That Mirror then gets a new one.
func DecodeLedger(text string) Ledger {
	l, seen := Ledger{map[use]slot{}}, map[uint16]bool{0: true}
	for line := range strings.Lines(text) {
		var u use
		var s slot
		if _, err := fmt.Sscanf(line, slotFormat, &s.gatewayPort, &u.peer, &u.service, &u.port, &s.freed); err == nil && !seen[s.gatewayPort] {
			l.slots[u], seen[s.gatewayPort] = s, true
		}
	}
	return l
}
