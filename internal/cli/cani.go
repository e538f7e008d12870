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
	Source Source
	Output Format

	Listen     bool
	At, From   string // as typed; either may be empty
	Resolved   []netip.Addr
	Principals []string
	Facts      []string // each [NAME=]FILE
}

// questionAt reads --at and --from, either of which may be empty.
func questionAt(at, from string) (q catalog.Question, err error) {
	if q.At = time.Now(); at != "" {
		if q.At, err = access.ParseTime(at); err != nil {
			return q, fmt.Errorf("--at: %w", err)
		}
	}
	if from != "" {
		if q.Source, err = catalog.ParseIP(from); err != nil {
			return q, fmt.Errorf("--from: %w", err)
		}
	}
	return q, nil
}

// An inquiry is a question, and the ConfigMaps that answer it.
type inquiry struct {
	question catalog.Question
	catalog  *catalog.Catalog
	where    string
}

func (o Query) prepare(ctx context.Context, con Console, target string) (inquiry, error) {
	q, err := questionAt(o.At, o.From)
	if err != nil {
		return inquiry{}, err
	}
	q.Resolved, q.Principals = o.Resolved, o.Principals
	if err := q.SetTarget(target, o.Listen); err != nil {
		return inquiry{}, err
	}
	c, where, err := o.Source.read(ctx, con)
	if err != nil {
		return inquiry{}, err
	}
	for _, item := range c.Items {
		first := slices.IndexFunc(item.Problems, func(p configmap.Problem) bool { return !p.Warning })
		if item.Kind != configmap.Rules && item.Kind != configmap.Service && first >= 0 {
			con.warn("%s", item.Problems[first])
		}
	}
	return inquiry{q, c, where}, supposeFacts(con, c, o.Facts)
}

// CanI prints whether a user may reach a target. It returns ErrNo if not.
func (o Query) CanI(ctx context.Context, con Console, user, target string) error {
	if err := access.CheckName(user); err != nil {
		return err
	}
	in, err := o.prepare(ctx, con, target)
	if err != nil {
		return err
	}
	in.question.User = user
	answer := in.catalog.Ask(in.question)
	if unknown := in.catalog.Unknown(access.Subject{Name: user}, in.where); unknown != "" && !answer.Allowed {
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
	if a.When != "" {
		say(out, "its condition: %s", strings.Join(strings.Fields(a.When), " "))
	}
	for _, unknown := range a.Depends {
		say(out, "it depends on %s", unknown)
	}
}
