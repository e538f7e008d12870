package cli

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// WhoCan prints the users who may reach a target.
func (o Query) WhoCan(ctx context.Context, con Console, target string) error {
	in, err := o.prepare(ctx, con, target)
	if err != nil {
		return err
	}
	answers := in.catalog.WhoCan(in.question)
	if o.Output != "" {
		return printData(con.Out, o.Output, answers)
	} else if len(answers) == 0 {
		say(con.Err, "nobody may %s %s, by the ConfigMaps in %s", in.question.Action, in.question.Target, in.where)
		return nil
	}
	rows := [][]string{{"USER", "ALLOWED", "CONFIGMAP", "GRANTED TO", "PATTERN", "UNTIL", "DEPENDS ON"}}
	for _, a := range answers {
		allowed, until := "maybe", "-"
		if a.Allowed && a.Principals == nil {
			allowed = "yes"
		}
		if !a.Until.IsZero() {
			until = a.Until.Format(time.RFC3339)
		}
		rows = append(rows, []string{
			a.User, allowed, cmp.Or(a.ConfigMap, "-"), cmp.Or(a.Subject, "-"), cmp.Or(a.Pattern, "-"), until, strings.Join(a.Depends, "; "),
		})
	}
	printTable(con.Out, rows)
	return nil
}
