package portal

// This file has the commands request, requests, approve, reject and withdraw.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/printable"
)

func (v *visit) caller() approval.Caller { return approval.Caller(v.holder()) }

// runRequest prints only the ID on standard output, so that a script can use it.
func (v *visit) runRequest(ctx context.Context, c call) (reply, error) {
	if strings.TrimSpace(c.reason) == "" {
		return reply{}, errors.New("a request needs a reason, which its approvers will read (add --reason TEXT)")
	}
	view, err := v.approvals.Request(ctx, v.caller(), approval.Wish{Target: c.argument, Period: c.period, Reason: c.reason})
	if err != nil {
		return reply{}, oneLine(err)
	}
	answer := reply{text: view.ID + "\n", json: encode(view), note: lines(describe(view), unconfirmed(view))}
	if view.State != access.Pending {
		return answer, nil
	}
	answer.note += fmt.Sprintf("An approver answers with: ssh %s approve %s\n", v.Destination("USER"), view.ID)
	if !c.wait {
		return answer, nil
	}
	if c.asJSON {
		answer.text = ""
	}
	c.Print(answer.text, answer.note)
	view, err = v.approvals.Await(ctx, v.caller(), view.ID)
	return reply{json: encode(view), note: lines(describe(view), unconfirmed(view)), status: statusAfterWait(view.State)}, oneLine(err)
}

func statusAfterWait(state access.RequestState) uint32 {
	switch state {
	case access.Approved:
		return succeeded
	case access.Rejected:
		return rejected
	case access.Lapsed:
		return lapsed
	default:
		return ended
	}
}

// An answerOperation approves, rejects or withdraws a request.
type answerOperation func(s *approval.Service, ctx context.Context, who approval.Caller, id, remark string) (approval.View, error)

// runAnswer returns the command that answers a request.
func runAnswer(operation answerOperation) func(*visit, context.Context, call) (reply, error) {
	return func(v *visit, ctx context.Context, c call) (reply, error) {
		view, err := operation(v.approvals, ctx, v.caller(), c.argument, c.reason)
		return reply{text: lines(describe(view)), json: encode(view), note: lines(unconfirmed(view))}, oneLine(err)
	}
}

// lines returns the texts that are not empty as the gateway's lines in a terminal.
func lines(texts ...string) (all string) {
	for _, text := range texts {
		if text != "" {
			all += "postern: " + printable.String(text) + "\n"
		}
	}
	return all
}

// oneLine keeps a user's text in an error from starting a line of its own.
func oneLine(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(printable.String(err.Error()))
}

// describe says in a sentence where a request stands.
func describe(view approval.View) string {
	text, by := view.Outcome, ""
	if view.Approvers != nil {
		by = " by " + strings.Join(view.Approvers, " and ")
	}
	switch until := view.Until.Format(time.RFC3339); {
	case view.State == access.Approved && view.Suspended:
		text = fmt.Sprintf("the request %s is approved%s until %s, but works only once the condition of its entry holds", view.ID, by, until)
	case view.State == access.Approved:
		text = fmt.Sprintf("the request %s is approved%s, so %s may reach %s until %s", view.ID, by, view.User, view.Target, until)
	case view.State == access.Pending && by != "":
		text = fmt.Sprintf("the request %s is approved%s so far; it needs %s, and lapses at %s", view.ID, by, view.Needs, until)
	case view.State == access.Pending:
		text = fmt.Sprintf("the request %s for %s of %s needs %s, and lapses at %s", view.ID, access.FormatPeriod(view.Period()), view.Target,
			view.Needs, until)
	}
	return text
}

func unconfirmed(view approval.View) string {
	if view.Unconfirmed == nil {
		return ""
	}
	return "it is stored, but not known to be in force at " + strings.Join(view.Unconfirmed, ", ")
}

func (v *visit) runRequests(context.Context, call) (reply, error) {
	var views []approval.View
	v.Admitted().InTurn(func() { views = v.approvals.List(v.caller()) })
	if err := context.Cause(v.Admitted().Context()); err != nil {
		return reply{}, err
	}
	answer := reply{json: encode(views)}
	if len(views) == 0 {
		answer.text = "You have no request, and none waits for you.\n"
		return answer, nil
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "ID\tSTATE\tUSER\tTARGET\tFOR\tUNTIL\tAPPROVED BY\tREASON")
	for _, view := range views {
		state, until, approvers := string(view.State), "-", "-"
		if view.MayAnswer {
			state = "waits for you"
		}
		if !view.Until.IsZero() {
			until = view.Until.Format(time.RFC3339)
		}
		if view.Approvers != nil {
			approvers = strings.Join(view.Approvers, ",")
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", view.ID, state, view.User, printable.String(view.Target),
			access.FormatPeriod(view.Period()), until, approvers, printable.String(view.Reason))
	}
	_ = table.Flush()
	answer.text = text.String()
	for _, view := range views {
		if view.Outcome != "" && !strings.Contains(view.Outcome, "withdrawn by "+view.User) {
			answer.note += lines(describe(view))
		}
	}
	if slices.ContainsFunc(views, func(view approval.View) bool { return view.MayAnswer }) {
		answer.note += fmt.Sprintf("To answer, run: ssh %s approve ID (or reject ID)\n", v.Destination(v.holder().User))
	}
	return answer, nil
}
