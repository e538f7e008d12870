package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/cli/cluster"
)

// peerRows has one row for each peer, and one more for each further detail.
func (s status) peerRows() [][]string {
	rows := [][]string{{"PEER", "DIALLED BY", "UP AT", "DOWN AT", "DETAIL"}}
	for _, p := range s.Peers {
		pods := map[cluster.LinkState][]string{}
		var details []string
		if p.Cause != "" {
			details = append(details, strings.TrimPrefix(p.Cause, "no link to "+p.Name+": "))
		}
		for _, at := range p.Replicas {
			pods[at.State] = append(pods[at.State], at.Pod)
			// A site that dials in reaches only some of the replicas, and that is enough.
			matters := p.DialledBy == cluster.ThisSite || at.State != cluster.Down
			if matters && at.Cause != "" && !strings.HasSuffix(p.Cause, at.Cause) {
				details = append(details, at.Pod+": "+at.Cause)
			}
		}
		for _, unseen := range p.Unseen {
			details = append(details, "not seen: "+unseen)
		}
		podsAt := func(state cluster.LinkState) string { return cmp.Or(strings.Join(pods[state], ","), "-") }
		rows = append(rows, []string{p.Name, cmp.Or(string(p.DialledBy), "-"), podsAt(cluster.Up), podsAt(cluster.Down), ""})
		for i, detail := range details {
			if i > 0 {
				rows = append(rows, []string{"", "", "", "", ""})
			}
			rows[len(rows)-1][4] = detail
		}
	}
	return rows
}

// sharedRows has the Services that pass each way between this site and each peer.
func (s status) sharedRows() [][]string {
	rows := [][]string{{"SHARED", "SERVICE", "IMPORTED AS", "STATE", "CAUSE"}}
	for _, p := range s.Peers {
		rows = append(rows, summariseShared("from "+p.Name, p.Imports)...)
		rows = append(rows, summariseShared("to "+p.Name, p.Exports)...)
		if p.ExportsNotListed > 0 {
			rows = append(rows, []string{"to " + p.Name, fmt.Sprintf("(%d more)", p.ExportsNotListed), "-", string(cluster.Offered), ""})
		}
	}
	return rows
}

// summariseShared puts problems first. Of each state it lists a few Services, and counts the rest.
func summariseShared(direction string, services []cluster.SharedService) (rows [][]string) {
	const mostListed = 5
	byState := map[string][]cluster.SharedService{}
	var states []string
	byUrgency := func(a, b cluster.SharedService) int { return urgency(b) - urgency(a) }
	for _, shared := range slices.SortedStableFunc(slices.Values(services), byUrgency) {
		if shared.Cause == "" && shared.Warning != "" {
			shared.Cause = "warning: " + shared.Warning
		}
		state := string(shared.State)
		if byState[state] == nil {
			states = append(states, state)
		}
		byState[state] = append(byState[state], shared)
	}
	for _, state := range states {
		listed := byState[state]
		if len(listed) > mostListed+1 {
			listed = listed[:mostListed]
		}
		for _, shared := range listed {
			if shared.State == cluster.NoLink || shared.State == cluster.NoSuchPeer { // the peer's own row has the cause
				shared.Cause = ""
			}
			rows = append(rows, []string{direction, shared.Origin, cmp.Or(shared.Service, "-"), state, shared.Cause})
		}
		if rest := len(byState[state]) - len(listed); rest > 0 {
			rows = append(rows, []string{direction, fmt.Sprintf("(%d more)", rest), "-", state, "-o json lists them"})
		}
	}
	return rows
}

func urgency(shared cluster.SharedService) int {
	switch {
	case shared.State == cluster.NotImported:
		return 0
	case shared.Cause != "":
		return 3
	case shared.Warning != "":
		return 2
	}
	return 1
}
