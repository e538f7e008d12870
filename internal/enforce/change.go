package enforce

import (
	"slices"
	"sync"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A change is a table that is in force, and whose admissions are still being decided again.
type change struct {
	table     *access.Table
	touched   causes
	addresses func() addressCauses // with their ClusterIPs, which are found without the State's lock
	// touchesGroups reports whether any of the touched is a group that sign-ins may have.
	touchesGroups func() bool
}

// beginChange lists the table of next as unenforced. The caller must publish next, and then call enforce.
func (next *snapshot) beginChange(touched causes, addresses addressCauses) *change {
	c := &change{table: next.table, touched: touched}
	c.addresses = sync.OnceValue(func() addressCauses { return addresses.withClusterIPs(c.table) })
	c.touchesGroups = sync.OnceValue(touched.includeSignInGroup)
	next.unenforced = append(slices.Clip(next.unenforced), c)
	return c
}

// enforce closes the connections that lost access by a change. The caller holds no lock.
func (s *State) enforce(c *change) {
	s.admissions.recheck(c.touched, c.addresses())
	if c.touchesGroups() {
		s.admissions.recheck(c.touchedMembers(s.admissions.users()...), nil)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.current.Load()
	next.unenforced = slices.DeleteFunc(slices.Clone(next.unenforced), func(other *change) bool { return other == c })
	s.current.Store(&next)
}

// touchedMembers returns those of the users whose sign-ins are in a touched group.
func (c *change) touchedMembers(users ...string) causes {
	members := causes{}
	for _, user := range users {
		for _, group := range c.table.SignInGroups(user) {
			for _, configMap := range c.touched[group] {
				members.touchedBy(configMap)(user)
			}
		}
	}
	return members
}

// causeFor reports whether enforce decides an admitted request again, and with which Change it would cut it.
func (c *change) causeFor(req *access.Request) (cause string, affected bool) {
	if c.touched[req.User] != nil || c.touched[access.AnyUser] != nil {
		return c.touched.of(req.User), true
	}
	if cause, affected := c.addresses()[req.Dialled]; affected {
		return cause, true
	}
	if !c.touchesGroups() {
		return "", false
	}
	members := c.touchedMembers(req.User)
	return members.of(req.User), len(members) > 0
}
