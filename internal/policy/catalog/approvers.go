package catalog

import (
	"fmt"
	"slices"
	"strings"

	"github.com/postern-dev/postern/internal/policy/access"
)

// approvers are those whom a name in an entry's by may stand for.
type approvers struct {
	listed []string // the users with a line of their own
	// open are the CAs and the issuers that may admit further people.
	open []string
}

func (c *Catalog) approversNamed(subject access.Subject) (found approvers) {
	for user, keys := range c.keys {
		for _, key := range keys {
			switch {
			case subject.Group && !slices.Contains(key.Groups, subject.Name):
			case user == access.AnyUser:
				found.open = append(found.open, "the CA in "+key.ConfigMap)
			case (subject.Group || user == subject.Name) && !strings.HasPrefix(user, access.LinkPrefix):
				found.listed = append(found.listed, user)
			}
		}
	}
	for _, by := range c.Table.Issuers() {
		gives := by.GivesGroups()
		if !subject.Group {
			_, _, err := c.withSignIn(by.Name, Question{User: subject.Name})
			gives = err == nil
		}
		if gives && !by.Invalid && !by.ForJobs() {
			found.open = append(found.open, "the issuer "+by.Name)
		}
	}
	return found
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// ApproverWarnings says what may keep an entry's requests from being approved, or let one person act as two.
func (c *Catalog) ApproverWarnings(entry *access.Entry) (warnings []string) {
	if !isOffer(entry) {
		return nil
	}
	var all approvers
	for _, subject := range entry.Approval.By {
		named := c.approversNamed(subject)
		all.listed, all.open = append(all.listed, named.listed...), append(all.open, named.open...)
		if named.listed == nil && named.open == nil {
			warnings = append(warnings, fmt.Sprintf("%s names nobody who can approve%s", subject, c.suggestApprover(subject)))
		}
	}
	others := slices.DeleteFunc(distinct(all.listed), func(user string) bool { return entry.Subject == access.Subject{Name: user} })
	if warnings == nil && all.open == nil && len(others) < entry.Approval.Count {
		warnings = append(warnings, fmt.Sprintf("no request can be approved: it needs %d besides the requester, and by names %d",
			entry.Approval.Count, len(others)))
	}
	sources := distinct(all.open)
	if all.listed != nil {
		sources = slices.Insert(sources, 0, "listed keys")
	}
	if len(sources) > 1 {
		warnings = append(warnings, fmt.Sprintf("the approvers come from several sources (%s), "+
			"so a person with a name in each could approve their own request, or count twice", strings.Join(sources, ", ")))
	}
	return warnings
}

func (c *Catalog) suggestApprover(subject access.Subject) string {
	switch {
	case subject.Group:
		return c.SuggestGroup(subject.Name)
	case c.HasMembers(subject.Name):
		return " (write group:" + subject.Name + ")"
	}
	return c.SuggestUser(subject.Name)
}
