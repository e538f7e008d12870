package enforce

import (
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
// It lists the edits since it began. It is nil while no input is behind, and is never changed in place.
type hold []heldEdit

type heldEdit struct {
	touched causes
	// replaced is nil if keeping it would take too much memory.
	replaced *access.Table
}

const (
	// maxHeldTables bounds the tables that one request is decided on. Past it, the user is refused.
	maxHeldTables = 16
	// An edit that touches more than largeEdit users copies most of the table, so that the tables before and after it share little.
	// None is kept after maxLargeEdits of those, or after maxKeptTables edits of any size.
	largeEdit, maxLargeEdits, maxKeptTables = 1000, 2, 1000
)

const catchingUp = "the gateway is catching up with its ConfigMaps, and admits nothing that it did not admit before"

// with returns the hold after an edit has replaced a table.
func (h hold) with(replaced *access.Table, touched causes) hold {
	if len(touched) == 0 {
		return h
	}
	large := 0
	for _, edit := range h {
		if len(edit.touched) > largeEdit {
			large++
		}
	}
	if large >= maxLargeEdits || len(h) >= maxKeptTables {
		replaced = nil
	}
	return append(slices.Clip(h), heldEdit{touched, replaced})
}

// tablesOf returns the tables that edits of a user have replaced, and whether all of them are there.
func (h hold) tablesOf(current *access.Table, user string) (tables []*access.Table, complete bool) {
	names := append(current.SignInGroups(user), user, access.AnyUser)
	for _, edit := range h {
		switch {
		case !slices.ContainsFunc(names, func(name string) bool { return edit.touched[name] != nil }):
		case tables == nil && edit.replaced == nil: // until the user's first edit, every table decides as the first one does
			tables = append(tables, h[0].replaced)
		case edit.replaced == nil || len(tables) == maxHeldTables:
			return tables, false
		default:
			tables = append(tables, edit.replaced)
		}
	}
	return tables, true
}

// narrow returns what both the verdict and every held table allow.
func (h hold) narrow(current *access.Table, verdict access.Verdict, req access.Request) access.Verdict {
	if len(h) == 0 || verdict.Refused() {
		return verdict
	}
	refusal := access.Verdict{Reason: catchingUp}
	tables, complete := h.tablesOf(current, req.User)
	if !complete {
		return refusal
	}
	for _, table := range tables {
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
func (h hold) narrowOverview(current *access.Table, overview access.Overview, login access.Login) access.Overview {
	tables, _ := h.tablesOf(current, login.User)
	for _, table := range tables {
		earlier, held := table.Overview(login, time.Now()), map[access.Pattern]bool{}
		for _, grant := range slices.Concat(earlier.Grants, earlier.Services) {
			held[grant.Pattern] = true
		}
		isNew := func(grant access.Grant) bool { return !held[grant.Pattern] }
		overview.Grants, overview.Services = slices.DeleteFunc(overview.Grants, isNew), slices.DeleteFunc(overview.Services, isNew)
	}
	return overview
}
