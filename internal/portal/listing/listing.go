// Package listing is what a user may reach, as the built-in command ls prints it and postern connect reads it. Fields may be added
// but never changed. It does no I/O.
package listing

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/address"
)

// MostListed bounds the targets, and the offers.
const MostListed = 2000

// A Listing is what one login may do.
type Listing struct {
	User string `json:"user"`
	// Until is when the key, its certificate or its sign-in ends.
	Until    time.Time `json:"until,omitzero"`
	Targets  []Target  `json:"targets"`
	Patterns []Pattern `json:"patterns"`
	Offers   []Offer   `json:"offers"`
	Denied   []string  `json:"denied,omitempty"`
	// More means that there may be more targets or offers than are listed.
	More bool `json:"more,omitempty"`
}

// Validity says for how long something is granted.
type Validity struct {
	Until time.Time `json:"until,omitzero"`
	// Conditional means that it holds only while a condition does.
	Conditional bool `json:"conditional,omitempty"`
}

// A Target is one address that may be dialled, as address.Address writes it.
type Target struct {
	Target string `json:"target"`
	// LocalPort is the port to forward to it from: see assignPorts.
	LocalPort uint16 `json:"localPort"`
	Validity
	// Approval is the ID of the approval that grants it, if one does.
	Approval string `json:"approval,omitempty"`
}

// A Pattern is a grant of many addresses to dial, or of any number to listen on.
type Pattern struct {
	Action  access.Action `json:"action"`
	Pattern string        `json:"pattern"`
	Validity
}

// An Offer may be asked for. Without a LocalPort, its Target is a pattern.
type Offer struct {
	Target     string `json:"target"`
	LocalPort  uint16 `json:"localPort,omitempty"`
	Needs      string `json:"needs"`
	MaxSeconds int64  `json:"maxSeconds"`
}

// Max returns the longest time that may be asked for.
func (o Offer) Max() time.Duration { return time.Duration(o.MaxSeconds) * time.Second }

// Of lists an overview in alphabetical order, with each target once. gateway is any text that tells this gateway from others.
func Of(user string, overview access.Overview, gateway string) Listing {
	l := Listing{
		User: user, Until: overview.Until.Truncate(time.Second), Denied: overview.Denied, More: overview.MoreServices,
		Targets: []Target{}, Patterns: []Pattern{}, Offers: []Offer{},
	}
	targets, patterns := map[string]Target{}, map[Pattern]bool{}
	for _, grant := range slices.Concat(overview.Grants, overview.Services) {
		validity := Validity{grant.Expires.Truncate(time.Second), grant.Conditional}
		if name, exact := targetOf(grant); !exact {
			patterns[Pattern{grant.Action, name, validity}] = true
		} else if other, seen := targets[name]; !seen || validity.outlasts(other.Validity) {
			targets[name] = Target{Target: name, Validity: validity, Approval: grant.Approval}
		}
	}
	names := slices.Sorted(maps.Keys(targets))
	l.More = l.More || len(names) > MostListed || len(overview.Offers) > MostListed
	listed := names[:min(len(names), MostListed)]
	offers, names := map[Offer]bool{}, slices.Clone(listed)
	for _, grant := range overview.Offers[:min(len(overview.Offers), MostListed)] {
		name, exact := targetOf(grant)
		if _, granted := targets[name]; !granted {
			offers[Offer{Target: name, Needs: grant.Terms.Needs(), MaxSeconds: int64(grant.Terms.Max / time.Second)}] = true
		}
		if exact {
			names = append(names, name)
		}
	}

	ports := assignPorts(gateway, names)
	for _, name := range listed {
		target := targets[name]
		target.LocalPort = ports[name]
		l.Targets = append(l.Targets, target)
	}
	for offer := range offers {
		offer.LocalPort = ports[offer.Target]
		l.Offers = append(l.Offers, offer)
	}
	slices.SortFunc(l.Offers, func(a, b Offer) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.MaxSeconds, b.MaxSeconds), cmp.Compare(a.Needs, b.Needs))
	})
	l.Patterns = slices.AppendSeq(l.Patterns, maps.Keys(patterns))
	slices.SortFunc(l.Patterns, func(a, b Pattern) int {
		return cmp.Or(cmp.Compare(a.Action, b.Action), cmp.Compare(a.Pattern, b.Pattern), a.compare(b.Validity))
	})
	return l
}

// targetOf returns the one address that a grant lets its user dial, or else the text of its pattern.
func targetOf(grant access.Grant) (text string, exact bool) {
	target, exact := grant.Pattern.Exact()
	if grant.Action != access.Dial || !exact || target == (address.Address{Port: target.Port}) {
		return grant.Pattern.Text, false
	}
	return target.String(), true
}

func (v Validity) outlasts(other Validity) bool { return v.compare(other) > 0 }

// compare puts what has no condition above what has one, and then the later end above the earlier.
func (v Validity) compare(other Validity) int {
	switch {
	case v.Conditional != other.Conditional && v.Conditional:
		return -1
	case v.Conditional != other.Conditional:
		return 1
	case v.Until.IsZero() != other.Until.IsZero():
		return other.Until.Compare(v.Until)
	}
	return v.Until.Compare(other.Until)
}
