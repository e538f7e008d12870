package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

// Requests prints the requests and approvals of a user, or all if user is empty. It fails if some could not be read.
func (o Listing) Requests(ctx context.Context, con Console, user string) error {
	o.Source.alwaysReadRecords = true
	c, where, err := o.Source.read(ctx, con, &serviceInterest{})
	if err != nil {
		return err
	}
	requests, unseen := c.Requests(user, time.Now()), unseenRequests(c)
	switch {
	case len(requests) == 0 && unseen != nil:
	case o.Output != "":
		return errors.Join(unseen, printData(con.Out, o.Output, requests))
	case len(requests) == 0 && user != "":
		say(con.Err, "%s has no request or approval, according to %s", user, where)
	case len(requests) == 0:
		say(con.Err, "there is no request or approval, according to %s", where)
	default:
		printRequests(con.Out, requests)
	}
	return unseen
}

func printRequests(out io.Writer, requests []catalog.RequestState) {
	rows := [][]string{{"ID", "USER", "TARGET", "FOR", "STATE", "APPROVERS", "SINCE", "UNTIL", "REASON", "DETAIL"}}
	for _, r := range requests {
		rows = append(rows, []string{
			r.ID, r.User, r.Target, access.FormatPeriod(time.Duration(r.Seconds) * time.Second), string(r.State),
			cmp.Or(strings.Join(r.Approvers, ","), "-"), timeCell(r.Since), timeCell(r.Until), fmt.Sprintf("%q", r.Reason), cmp.Or(r.Detail, "-"),
		})
	}
	printTable(out, rows)
}

// unseenRequests returns an error if the command looked for requests, and may have missed some.
func unseenRequests(c *catalog.Catalog) error {
	if err := c.SignInsErr(); err != nil {
		return fmt.Errorf("requests and approvals were not seen: %w", err)
	}
	return nil
}
