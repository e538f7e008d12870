package enforce

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
)

// A hold makes edits only narrow access while any input is behind.
//
// Each kind has its own watch, so one may miss an edit while another continues: the removal of a leaked
// key is missed, and the key then gets a new grant. While the hold is on, a new request must
// therefore also pass every table that an edit of its user has replaced. What is open already
// is judged by the current table alone, so that a key or a grant that merely moved cuts nothing.
//
// It holds those tables by user, with access.AnyUser for edits that touch everyone. It is nil
// while no input is behind, and is never changed in place.
type hold map[string][]*access.Table

// maxHeldTables bounds the tables that are kept for one user. Past it, the user is refused.
const maxHeldTables = 16

const catchingUp = "the gateway is catching up with its ConfigMaps, and admits nothing that it did not admit before"

// with returns the hold after an edit has replaced a table.
func (h hold) with(replaced *access.Table, touched causes) hold {
	next := hold{}
	maps.Copy(next, h)
	for user := range touched {
		if len(next[user]) <= maxHeldTables {
			next[user] = append(slices.Clip(next[user]), replaced)
		}
	}
	return next
}

// narrow returns what both the verdict and every held table allow.
func (h hold) narrow(verdict access.Verdict, req access.Request) access.Verdict {
	if len(h) == 0 || verdict.Refused() {
		return verdict
	}
	refusal := access.Verdict{Reason: catchingUp}
	if len(h[req.User]) > maxHeldTables || len(h[access.AnyUser]) > maxHeldTables {
		return refusal
	}
	for _, table := range slices.Concat(h[req.User], h[access.AnyUser]) {
		earlier := table.Decide(req, time.Now())
		if earlier.Refused() {
			return refusal
		}
		if len(verdict.Addresses) == 0 {
			continue
		}
		verdict.Addresses = slices.DeleteFunc(verdict.Addresses, func(ip netip.Addr) bool { return !slices.Contains(earlier.Addresses, ip) })
		if len(verdict.Addresses) == 0 {
			return refusal
		}
	}
	return verdict
}

// narrowOverview leaves out the grants that a held table lacks.
func (h hold) narrowOverview(overview access.Overview, login access.Login) access.Overview {
	for _, table := range slices.Concat(h[login.User], h[access.AnyUser]) {
		held := map[access.Pattern]bool{}
		for _, grant := range table.Overview(login, time.Now()).Grants {
			held[grant.Pattern] = true
		}
		overview.Grants = slices.DeleteFunc(overview.Grants, func(grant access.Grant) bool { return !held[grant.Pattern] })
	}
	return overview
}
