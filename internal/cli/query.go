package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Query holds the options of can-i and who-can.
type Query struct {
	Assumptions
	Source Source
	Output Format

	Listen     bool
	Resolved   []netip.Addr
	Principals []string
	// Groups, unless it is nil, makes CanI suppose a sign-in with these groups.
	Groups []string
}

// prepare returns the question, the catalog that answers it, and the name of its source.
func (o Query) prepare(ctx context.Context, con Console, target string) (q catalog.Question, c *catalog.Catalog, where string, err error) {
	q = catalog.Question{At: o.At, Source: o.From, Resolved: o.Resolved, Principals: o.Principals}
	interest := &serviceInterest{targets: []string{target}}
	if o.Listen {
		interest = nil
	}
	if err := q.SetTarget(target, o.Listen); err != nil && (o.Listen || !catalog.MayNameService(target)) {
		return q, nil, "", err
	}
	c, where, err = o.Source.read(ctx, con, interest)
	if err == nil && !o.Listen {
		err = c.SetDialTarget(&q, target)
	}
	if err != nil {
		return q, nil, "", err
	}
	o.warnOfThePast(con, q)
	if o.Groups == nil && c.HasIssuer() {
		con.warnOf(unseenSignIns(c))
	}
	if !o.Listen && c.HasOffers() {
		con.warnOf(unseenRequests(c))
	}
	con.warnOf(c.CheckTarget(q.Target.String()))
	warnOfInvalid(con, c)
	return q, c, where, o.applyFacts(con, c)
}

// warnOfInvalid prints the first error of each ConfigMap that may concern access.
func warnOfInvalid(con Console, c *catalog.Catalog) {
	for _, item := range c.Items {
		first := slices.IndexFunc(item.Problems, func(p configmap.Problem) bool { return !p.Warning })
		if item.Kind != configmap.Rules && item.Kind != configmap.Service && first >= 0 {
			con.warn("%s", item.Problems[first])
		}
	}
}

// CanI prints whether a user may reach a target. It returns ErrNo if not.
func (o Query) CanI(ctx context.Context, con Console, user, target string) error {
	if err := access.CheckName(user); err != nil {
		return err
	}
	q, c, where, err := o.prepare(ctx, con, target)
	if err != nil {
		return err
	}
	if err := c.CheckSupposed(o.Groups); err != nil {
		return fmt.Errorf("--groups: %w", err)
	}
	q.User, q.Groups = user, o.Groups
	answer := c.WithOffer(q, (*catalog.Catalog).Ask)
	if unknown := c.Unknown(access.Subject{Name: user}, where); unknown != "" && !answer.Allowed && answer.MayAsk == nil {
		con.warn("%s", unknown)
	}
	if o.Output != "" {
		err = printData(con.Out, o.Output, answer)
	} else {
		printAnswer(con.Out, answer)
	}
	if !answer.Allowed {
		return cmp.Or(err, ErrNo)
	}
	return err
}

func printAnswer(out io.Writer, a catalog.Answer) {
	yes := "yes"
	if a.Principals != nil {
		yes = "yes, with the principal " + strings.Join(a.Principals, " or ")
	}
	switch {
	case a.Allowed && a.Until.IsZero():
		say(out, "%s: %s grants %q to %s", yes, a.ConfigMap, a.Pattern, a.Subject)
	case a.Allowed:
		say(out, "%s: %s grants %q to %s, until %s", yes, a.ConfigMap, a.Pattern, a.Subject, a.Until.Format(time.RFC3339))
	case !strings.Contains(a.Reason, a.ConfigMap):
		say(out, "no: %s (see %s)", a.Reason, a.ConfigMap)
	default:
		say(out, "no: %s", a.Reason)
	}
	if a.Approval != "" {
		say(out, "only by %s", a.DescribeApproval())
	}
	if a.Supposed {
		say(out, "supposing a sign-in; groups: %s", groupsCell(a.Groups))
	} else if a.Issuer != "" {
		say(out, "signed in with %s; groups: %s", a.Issuer, groupsCell(a.Groups))
	}
	if a.When != "" {
		say(out, "its condition: %s", strings.Join(strings.Fields(a.When), " "))
	}
	for _, unknown := range a.Depends {
		say(out, "it depends on %s", unknown)
	}
	if offer := a.MayAsk; offer != nil {
		verb := "may ask"
		if !offer.Certain {
			verb = "may be able to ask"
		}
		say(out, "%s: %s", verb, offer)
		for _, unknown := range offer.Depends {
			say(out, "that depends on %s", unknown)
		}
	}
}

// WhoCan prints the users who may reach a target.
func (o Query) WhoCan(ctx context.Context, con Console, target string) error {
	q, c, where, err := o.prepare(ctx, con, target)
	if err != nil {
		return err
	}
	answers := c.WhoCan(q)
	if o.Output != "" {
		return printData(con.Out, o.Output, answers)
	} else if len(answers) == 0 {
		say(con.Err, "nobody may %s %s, according to the ConfigMaps in %s", q.Action, q.Target, where)
		return nil
	}
	printWhoCan(con.Out, answers)
	return nil
}

func printWhoCan(out io.Writer, answers []catalog.Answer) {
	withSignIns := slices.ContainsFunc(answers, func(a catalog.Answer) bool { return a.Issuer != "" })
	withApprovals := slices.ContainsFunc(answers, func(a catalog.Answer) bool { return a.Approval != "" || a.MayAsk != nil })
	var rows [][]string
	add := func(row []string, approval, issuer, groups string) {
		if withApprovals {
			row = slices.Insert(row, len(row)-1, approval)
		}
		if withSignIns {
			row = slices.Insert(row, 2, issuer, groups)
		}
		rows = append(rows, row)
	}
	add([]string{"USER", "ALLOWED", "CONFIGMAP", "GRANTED TO", "PATTERN", "UNTIL", "DEPENDS ON"}, "APPROVAL", "ISSUER", "GROUPS")
	for _, a := range answers {
		issuer, groups := cmp.Or(a.Issuer, "-"), groupsCell(a.Groups)
		if a.Allowed || a.Depends != nil {
			allowed, approval := "maybe", "-"
			if a.Allowed && a.Principals == nil {
				allowed = "yes"
			}
			if a.Approval != "" {
				approval = "has " + a.DescribeApproval()
			}
			add([]string{
				a.User, allowed, cmp.Or(a.ConfigMap, "-"), cmp.Or(a.Subject, "-"), cmp.Or(a.Pattern, "-"), timeCell(a.Until),
				dependsCell(a.Depends, a.As),
			}, approval, issuer, groups)
		}
		if o := a.MayAsk; o != nil {
			add([]string{a.User, "may ask", o.ConfigMap, o.Subject, cmp.Or(o.Pattern, "-"), timeCell(o.Until), dependsCell(o.Depends, o.As)},
				"needs "+o.Needs.String(), issuer, groups)
		}
	}
	printTable(out, rows)
}

func dependsCell(depends []string, spelling string) string {
	if spelling != "" {
		depends = append(slices.Clip(depends), "the spelling: allowed as "+spelling)
	}
	return strings.Join(depends, "; ")
}
