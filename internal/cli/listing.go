package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
)

// A Listing holds the options of users, grants and requests.
type Listing struct {
	Source Source
	Output Format
}

// Users prints one user, in any letter case, or all if name is empty. It fails if sign-ins could not be read.
func (o Listing) Users(ctx context.Context, con Console, name string) error {
	c, where, err := o.Source.read(ctx, con, nil)
	if err != nil {
		return err
	}
	warnOfInvalid(con, c)
	users := slices.DeleteFunc(c.ListUsers(time.Now()), func(u catalog.UserState) bool {
		return name != "" && !strings.EqualFold(u.User, name) && u.User != access.AnyUser
	})
	var unseen error
	if c.HasIssuer() {
		unseen = unseenSignIns(c)
	}
	switch {
	case len(users) == 0 && unseen != nil:
	case o.Output != "":
		return errors.Join(unseen, printData(con.Out, o.Output, users))
	case len(users) == 0 && name != "":
		say(con.Err, "there is no user %s, according to %s%s", name, where, c.SuggestUser(name))
	case len(users) == 0:
		say(con.Err, "there are no users, according to %s", where)
	default:
		printUsers(con.Out, users)
	}
	return unseen
}

// printUsers prints a row for each key, and one for a user who has none.
func printUsers(out io.Writer, users []catalog.UserState) {
	rows := [][]string{{"USER", "TYPE", "KEY", "GROUPS", "CONFIGMAP", "UNTIL", "STATE"}}
	for _, user := range users {
		for _, key := range user.Keys {
			rows = append(rows, []string{
				user.User, string(key.Type), key.Key, groupsCell(key.Groups), key.ConfigMap, timeCell(key.Until), cmp.Or(key.Reason, "active"),
			})
		}
		if len(user.Keys) == 0 {
			state := "no key of their own"
			for _, lock := range user.Locks {
				state += fmt.Sprintf("; %s is locked by %s", lock.Subject, lock.ConfigMap)
			}
			rows = append(rows, []string{user.User, "-", "-", "-", "-", "-", state})
		}
	}
	printTable(out, rows)
}

// Grants prints the grants of a user and their groups, those of a group, or all for the zero Subject.
func (o Listing) Grants(ctx context.Context, con Console, subject access.Subject) error {
	c, where, err := o.Source.read(ctx, con, nil)
	if err != nil {
		return err
	}
	warnOfInvalid(con, c)
	if subject.Name != "" && !subject.Group && c.MaySignIn(subject) {
		con.warnOf(unseenSignIns(c))
		con.warn("a new sign-in of %s may bring the grants of further groups", subject)
	}
	grants := c.ListGrants(subject, time.Now())
	switch {
	case o.Output != "":
		return printData(con.Out, o.Output, grants)
	case len(grants) == 0 && subject.Name != "":
		say(con.Err, "%s", cmp.Or(c.Unknown(subject, where), fmt.Sprintf("nothing is granted to %s, according to %s", subject, where)))
	case len(grants) == 0:
		say(con.Err, "nothing is granted, according to %s", where)
	default:
		printGrants(con.Out, grants)
	}
	return nil
}

func printGrants(out io.Writer, grants []catalog.GrantState) {
	rows := [][]string{{"GRANTED TO", "ACTION", "TARGET", "FROM", "UNTIL", "STATE", "CONFIGMAP", "NEEDS", "WHEN"}}
	for _, g := range grants {
		rows = append(rows, []string{
			g.Subject, string(g.Action), g.What(), timeCell(g.NotBefore), timeCell(g.Expires), string(g.State), g.ConfigMap,
			termsCell(g.Needs), cmp.Or(strings.Join(strings.Fields(g.When), " "), "-"),
		})
	}
	printTable(out, rows)
}

func termsCell(terms *catalog.Terms) string {
	if terms == nil {
		return "-"
	}
	return terms.String()
}

func timeCell(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}
