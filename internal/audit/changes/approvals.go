package changes

import (
	"slices"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
)

// approvals writes the requests that have been approved, and those that no longer are. A pending one gives no access.
func (d difference) approvals() {
	for _, record := range d.now.ChangedRequests(d.was.Table) {
		was, now := d.was.ApprovalRequest(record), d.now.ApprovalRequest(record)
		d.out.begin(approvalHeader(record, now))
		d.out.replace(slices.Values(approvalItems(record, was)), slices.Values(approvalItems(record, now)))
	}
}

// approvalItems accepts nil.
func approvalItems(record string, r *access.ApprovalRequest) []format.Item {
	if r == nil || r.State != access.Approved {
		return nil
	}
	return []format.Item{{
		Kind: format.Approval, Record: record, Approval: r.ID, User: r.Requester.User, Action: string(access.Dial),
		Target: printable.String(r.Target), NotBefore: r.Granted.UTC(), Expires: r.Deadline().UTC(),
		Approvers: r.ApproverNames(), Reason: printable.String(r.Reason),
	}}
}

// approvalHeader names whoever put a request into its state: the last approver, the requester if it needed none, or who closed it.
func approvalHeader(record string, now *access.ApprovalRequest) format.Line {
	header := format.Line{Record: record, Deleted: now == nil}
	switch {
	case now == nil:
	case now.State != access.Approved:
		header.Author, header.Reason = now.ClosedBy, now.Remark
	case len(now.Approvers) == 0:
		header.Author, header.Reason = now.Requester.User, now.Reason
	default:
		header.Author, header.Reason = now.Approvers[len(now.Approvers)-1].User, now.Reason
	}
	if header.Author != "" {
		header.AuthorFrom = format.Gateway
	}
	return header
}
