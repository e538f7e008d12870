package enforce

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/policy/access"
)

// admissions are all that are open, indexed by what their decisions depend on.
type admissions struct {
	mu        sync.Mutex
	byUser    admissionSets[string]
	byAddress admissionSets[netip.Addr] // streams, by the address that they are connected to
}

type admissionSets[K comparable] map[K]map[*Admission]struct{}

func (sets admissionSets[K]) add(key K, a *Admission) {
	if sets[key] == nil {
		sets[key] = map[*Admission]struct{}{}
	}
	sets[key][a] = struct{}{}
}

func (sets admissionSets[K]) remove(key K, a *Admission) {
	delete(sets[key], a)
	if len(sets[key]) == 0 {
		delete(sets, key)
	}
}

func (r *admissions) add(a *Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byUser.add(a.request.User, a)
	if ip := a.request.Dialled; ip.IsValid() {
		r.byAddress.add(ip, a)
	}
}

func (r *admissions) remove(a *Admission) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byUser.remove(a.request.User, a)
	r.byAddress.remove(a.request.Dialled, a)
}

// A recheckGroup is the admissions of one user or one address, and the Change of their cuts.
type recheckGroup struct {
	open  []*Admission
	cause string
}

// recheck decides the admissions of the touched users and addresses again. Small groups come first, so that they never wait for a user
// with thousands of streams.
func (r *admissions) recheck(users causes, addresses addressCauses) {
	groups := r.groupsOf(users, addresses)
	slices.SortFunc(groups, func(a, b recheckGroup) int { return cmp.Compare(len(a.open), len(b.open)) })
	for _, group := range groups {
		for _, a := range group.open {
			if a.decidedOn.Load() != a.state.current.Load().table.Generation() {
				a.recheck(group.cause)
			}
		}
	}
}

func (r *admissions) groupsOf(touched causes, addresses addressCauses) (groups []recheckGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	users := maps.Keys(touched)
	if _, everyone := touched[access.AnyUser]; everyone {
		users = maps.Keys(r.byUser)
	}
	for user := range users {
		if open := r.byUser[user]; open != nil {
			groups = append(groups, recheckGroup{slices.Collect(maps.Keys(open)), touched.of(user)})
		}
	}
	for ip, cause := range addresses {
		if open := r.byAddress[ip]; open != nil {
			groups = append(groups, recheckGroup{slices.Collect(maps.Keys(open)), cause})
		}
	}
	return groups
}

// users returns those who have something open.
func (r *admissions) users() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.byUser))
}
