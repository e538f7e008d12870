package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/internal/audit/history"
)

// This file has the columns of each answer of audit.

// numericFields are the fields of CSV that hold numbers.
var numericFields = []string{"streams", "seconds", "secondsInPeriod", "beganBefore", "noEnd", "cut", "bytesSent", "bytesReceived"}

var grantedReport = auditReport[history.Holder]{
	name: "granted", ask: history.Granted, nothing: "Nobody held a grant",
	columns: slices.Concat([]column[history.Holder]{
		{"USER", "user", func(h *history.Holder) string { return h.User }},
		{"ACCESS", "access", accessCell},
		{"", "action", func(h *history.Holder) string { return h.Action }},
		{"", "target", func(h *history.Holder) string { return h.Target }},
		{"GRANT", "", grantCell},
		{"", "grant", func(h *history.Holder) string { return h.Grant }},
		{"GRANTED TO", "grantee", func(h *history.Holder) string { return h.Grantee }},
		{"CONFIGMAP", "configMap", func(h *history.Holder) string { return h.ConfigMap }},
		{"UNTIL", "until", func(h *history.Holder) string { return timeText(h.Until) }},
		{"CONDITION", "when", func(h *history.Holder) string { return oneLine(h.When) }},
		{"APPROVAL BY", "approvalBy", func(h *history.Holder) string { return strings.Join(h.Askable, ", ") }},
	}, whyColumns(func(h *history.Holder) (string, *history.Why) { return h.Approval, &h.Why }), []column[history.Holder]{
		{"DEPENDS ON", "depends", func(h *history.Holder) string { return strings.Join(h.Depends, "; ") }},
	}),
}

var reachedReport = auditReport[history.Reach]{
	name: "reached", ask: history.Reached, nothing: "Nobody had a stream",
	columns: slices.Concat(routeColumns(func(r *history.Reach) *history.Route { return &r.Route }), []column[history.Reach]{
		{"STREAMS", "streams", func(r *history.Reach) string { return strconv.Itoa(r.Streams) }},
		{"FIRST START", "firstStart", func(r *history.Reach) string { return timeText(r.First) }},
		{"LAST END", "lastEnd", func(r *history.Reach) string { return timeText(r.Last) }},
		{"TOTAL TIME", "", totalTimeCell},
		{"", "seconds", func(r *history.Reach) string { return ifAnyEnded(r, secondsCell(r.Seconds)) }},
		{"", "secondsInPeriod", func(r *history.Reach) string { return ifAnyEnded(r, secondsCell(r.SecondsInPeriod)) }},
		{"", "beganBefore", func(r *history.Reach) string { return strconv.Itoa(r.BeganBefore) }},
		{"", "noEnd", func(r *history.Reach) string { return strconv.Itoa(r.NoEnd) }},
		{"", "cut", func(r *history.Reach) string { return strconv.Itoa(r.Cut) }},
		{"", "bytesSent", func(r *history.Reach) string { return ifAnyEnded(r, strconv.FormatInt(r.Sent, 10)) }},
		{"", "bytesReceived", func(r *history.Reach) string { return ifAnyEnded(r, strconv.FormatInt(r.Received, 10)) }},
	}, whyColumns(func(r *history.Reach) (string, *history.Why) { return r.Approval, &r.Why }), []column[history.Reach]{
		{"NOTE", "", reachNote},
	}),
}

var streamsReport = auditReport[history.Stream]{
	name: "streams", ask: history.Streams, nothing: "Nobody had a stream",
	columns: slices.Concat(routeColumns(func(s *history.Stream) *history.Route { return &s.Route }), []column[history.Stream]{
		{"START", "start", func(s *history.Stream) string { return timeText(s.Start) }},
		{"END", "end", func(s *history.Stream) string { return timeText(s.End) }},
		{"TIME", "", ifEnded(func(s *history.Stream) string { return spanCell(*s.Seconds) })},
		{"", "seconds", ifEnded(func(s *history.Stream) string { return secondsCell(*s.Seconds) })},
		{"", "bytesSent", ifEnded(func(s *history.Stream) string { return strconv.FormatInt(s.Sent, 10) })},
		{"", "bytesReceived", ifEnded(func(s *history.Stream) string { return strconv.FormatInt(s.Received, 10) })},
		{"SOURCE", "source", func(s *history.Stream) string { return s.Source }},
		{"", "key", func(s *history.Stream) string { return s.Key }},
		{"CERTIFICATE", "certID", func(s *history.Stream) string { return s.CertID }},
		{"REPLICA", "replica", func(s *history.Stream) string { return s.Replica }},
	}, whyColumns(func(s *history.Stream) (string, *history.Why) { return s.Approval, &s.Why }), []column[history.Stream]{
		{"NOTE", "note", streamNote},
	}),
}

var changesReport = auditReport[history.Change]{
	name: "changes", ask: history.Changes, nothing: "Nothing changed",
	columns: []column[history.Change]{
		{"TIME", "time", func(c *history.Change) string { return timeText(c.Time) }},
		{"CHANGE", "change", func(c *history.Change) string { return c.Change }},
		{"KIND", "kind", func(c *history.Change) string { return string(c.Item.Kind) }},
		{"FOR", "subject", func(c *history.Change) string { return c.Subject() }},
		{"WHAT", "what", func(c *history.Change) string { return describeItem(c.Item, c.Target(), c.Seconds) }},
		{"OBJECT", "object", func(c *history.Change) string { return c.Object }},
		{"AUTHOR", "author", func(c *history.Change) string { return authorCell(c.Edit) }},
		{"APPROVAL", "approval", func(c *history.Change) string { return c.Item.Approval }},
		{"APPROVERS", "approvers", func(c *history.Change) string { return strings.Join(c.Item.Approvers, ", ") }},
		{"REASON", "reason", func(c *history.Change) string { return cmp.Or(c.Reason, c.Item.Reason) }},
		{"", "replicas", func(c *history.Change) string { return strings.Join(c.Replicas, ", ") }},
	},
}

var unusedReport = auditReport[history.Idle]{
	name: "unused", ask: history.Unused, nothing: "No grant or key went unused",
	columns: slices.Concat([]column[history.Idle]{
		{"KIND", "kind", func(i *history.Idle) string { return string(i.Item.Kind) }},
		{"FOR", "subject", func(i *history.Idle) string { return i.Subject() }},
		{"WHAT", "what", func(i *history.Idle) string { return describeItem(i.Item, cmp.Or(i.Item.Target, i.Item.Selector), 0) }},
		{"CONFIGMAP", "configMap", func(i *history.Idle) string { return i.Item.ConfigMap }},
		{"SINCE", "since", func(i *history.Idle) string { return timeText(i.Since) }},
		{"ENDED", "ended", func(i *history.Idle) string { return timeText(i.Ended) }},
	}, whyColumns(func(i *history.Idle) (string, *history.Why) {
		return i.Item.Approval, &history.Why{GrantedBy: i.GrantedBy, Approvers: i.Item.Approvers, RequestReason: i.Item.Reason}
	})),
}

func routeColumns[Row any](of func(*Row) *history.Route) []column[Row] {
	return []column[Row]{
		{"USER", "", func(r *Row) string { return cmp.Or(of(r).User, "(a rule)") }},
		{"TARGET", "", func(r *Row) string { return withAction(of(r).Action, of(r).Target) }},
		{"", "user", func(r *Row) string { return of(r).User }},
		{"", "action", func(r *Row) string { return of(r).Action }},
		{"", "target", func(r *Row) string { return of(r).Target }},
		{"", "service", func(r *Row) string { return of(r).Service }},
		{"", "grant", func(r *Row) string { return of(r).Grant }},
		{"", "grantee", func(r *Row) string { return of(r).Grantee }},
		{"CONFIGMAP", "configMap", func(r *Row) string { return of(r).ConfigMap }},
	}
}

func whyColumns[Row any](of func(*Row) (approval string, why *history.Why)) []column[Row] {
	cell := func(text func(*history.Why) string) func(*Row) string {
		return func(r *Row) string {
			_, why := of(r)
			return text(why)
		}
	}
	edits := func(text func(history.Edit) string) func(*Row) string {
		return cell(func(why *history.Why) string { return joinEdits(why.GrantedBy, text) })
	}
	return []column[Row]{
		{"GRANTED BY", "grantedBy", edits(authorCell)},
		{"", "grantedAt", edits(func(e history.Edit) string { return timeText(e.Time) })},
		{"REASON", "reason", edits(func(e history.Edit) string { return e.Reason })},
		{"APPROVAL", "approval", func(r *Row) string {
			approval, _ := of(r)
			return approval
		}},
		{"APPROVERS", "approvers", cell(func(why *history.Why) string { return strings.Join(why.Approvers, ", ") })},
		{"ASKED BECAUSE", "requestReason", cell(func(why *history.Why) string { return why.RequestReason })},
	}
}

// joinEdits gives each edit a place, so that the authors and the reasons of a row can be paired. A spreadsheet's cell holds only so much.
func joinEdits(edits []history.Edit, text func(history.Edit) string) string {
	const shown = 5
	var texts []string
	for _, edit := range edits[:min(len(edits), shown)] {
		texts = append(texts, text(edit))
	}
	if len(edits) > shown {
		texts = append(texts, fmt.Sprintf("and %d more", len(edits)-shown))
	}
	if slices.Max(append(texts, "")) == "" {
		return ""
	}
	return strings.Join(texts, " | ")
}

func authorCell(e history.Edit) string {
	author := cmp.Or(e.Author, "unknown")
	switch {
	case e.Author == "" && e.Reason == "":
	case e.LastEdit && e.AuthorFrom == format.FieldManager:
		author += " (field manager of the last edit)"
	case e.LastEdit:
		author += " (last edit)"
	case e.AuthorFrom == format.FieldManager:
		author += " (field manager)"
	}
	return author
}

func accessCell(h *history.Holder) string {
	if h.Access != history.Unknown && (h.When != "" || h.Depends != nil) {
		return string(h.Access) + ", conditionally"
	}
	return string(h.Access)
}

// grantCell adds the target to a grant that names it only through a selector or an approval.
func grantCell(h *history.Holder) string {
	if (h.Service != "" || h.Approval != "") && h.Target != h.Grant {
		return h.Target + " by " + h.Grant
	}
	return withAction(h.Action, h.Grant)
}

func withAction(action, target string) string {
	if action == "listen" {
		return "listen " + target
	}
	return target
}

func describeItem(item *format.Item, target string, seconds float64) string {
	parts := []string{withAction(item.Action, cmp.Or(target, item.Key, item.URL))}
	add := func(label, value string) {
		if value != "" {
			parts = append(parts, label+" "+value)
		}
	}
	add("groups", strings.Join(item.Groups, ","))
	add("options", item.Options)
	if item.Kind == format.Member {
		add("of group", item.Group)
	}
	if seconds > 0 {
		add("for", spanCell(seconds))
	}
	if item.Needs != nil {
		add("if approved by", strings.Join(item.Needs.By, ","))
	}
	add("from", timeText(item.NotBefore))
	add("until", timeText(item.Expires))
	add("when", oneLine(item.When))
	return strings.TrimSpace(strings.Join(parts, " "))
}

func ifAnyEnded(r *history.Reach, cell string) string {
	if r.NoEnd == r.Streams {
		return ""
	}
	return cell
}

func ifEnded(cell func(*history.Stream) string) func(*history.Stream) string {
	return func(s *history.Stream) string {
		if s.End.IsZero() {
			return ""
		}
		return cell(s)
	}
}

func totalTimeCell(r *history.Reach) string {
	switch r.NoEnd {
	case 0:
		return spanCell(r.Seconds)
	case r.Streams:
		return "unknown"
	}
	return "over " + spanCell(r.Seconds)
}

func reachNote(r *history.Reach) string {
	var notes []string
	count := func(streams int, what string) {
		if streams > 0 {
			notes = append(notes, fmt.Sprintf("%d %s", streams, what))
		}
	}
	count(r.BeganBefore, "began before the period")
	count(r.NoEnd, "with no end in the log")
	count(r.Cut, "cut")
	if r.SecondsInPeriod != r.Seconds {
		notes = append(notes, spanCell(r.SecondsInPeriod)+" within the period")
	}
	return strings.Join(notes, "; ")
}

func streamNote(s *history.Stream) string {
	var notes []string
	if s.BeganBefore {
		notes = append(notes, "began before the period")
	}
	switch {
	case s.End.IsZero():
		notes = append(notes, "no end in the log")
	case s.Cut:
		notes = append(notes, "cut: "+s.EndReason)
	case s.EndReason != "":
		notes = append(notes, s.EndReason)
	}
	return strings.Join(notes, "; ")
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func secondsCell(seconds float64) string { return strconv.FormatFloat(seconds, 'f', -1, 64) }

func spanCell(seconds float64) string {
	const longestDuration = 1e9 // seconds; a sum of streams may not fit a Duration
	span := time.Duration(seconds * float64(time.Second))
	switch {
	case seconds > longestDuration:
		return fmt.Sprintf("%.0fh", seconds/3600)
	case seconds < 1:
		return span.Round(time.Millisecond).String()
	}
	return span.Round(time.Second).String()
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }
