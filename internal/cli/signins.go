package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/record"
)

// SignIns lists the sign-ins.
type SignIns struct {
	Source Source
	Output Format
}

// Run prints the sign-ins of a user, or all if user is empty. It fails if some could not be read.
func (o SignIns) Run(ctx context.Context, con Console, user string) error {
	o.Source.alwaysReadRecords = true
	c, where, err := o.Source.read(ctx, con, nil)
	if err != nil {
		return err
	}
	signIns, unseen := c.SignIns(user, time.Now()), unseenSignIns(c)
	switch {
	case len(signIns) == 0 && unseen != nil:
	case o.Output != "":
		return errors.Join(unseen, printData(con.Out, o.Output, signIns))
	case len(signIns) == 0 && user != "":
		say(con.Err, "%s is not signed in, according to %s", user, where)
	case len(signIns) == 0:
		say(con.Err, "nobody is signed in, according to %s", where)
	default:
		rows := [][]string{{"USER", "GROUPS", "ISSUER", "SUBJECT", "KEY", "SINCE", "UNTIL", "STATE"}}
		for _, s := range signIns {
			rows = append(rows, []string{
				s.User, groupsCell(s.Groups), s.Issuer, s.Subject, s.Key,
				s.Since.Format(time.RFC3339), s.Until.Format(time.RFC3339), cmp.Or(s.Reason, "active"),
			})
		}
		printTable(con.Out, rows)
	}
	return unseen
}

func groupsCell(groups []string) string { return cmp.Or(strings.Join(groups, ","), "-") }

// unseenSignIns returns an error if the command looked for sign-ins, and may have missed some.
func unseenSignIns(c *catalog.Catalog) error {
	if err := c.SignInsErr(); err != nil {
		return fmt.Errorf("sign-ins were not seen: %w", err)
	}
	return nil
}

// readStateDir reads the records of a gateway that runs on a folder.
func readStateDir(dir string) catalog.SignIns {
	if dir == "" {
		return catalog.SignIns{Err: errors.New("give the gateway's --state-dir")}
	}
	entries, err := os.ReadDir(dir)
	signIns := catalog.NoRecords()
	signIns.Err = err
	for _, entry := range entries {
		name, isJSON := strings.CutSuffix(entry.Name(), ".json")
		if !isJSON || !record.IsName(name) || entry.IsDir() {
			continue
		}
		var stored record.Sealed
		switch content, err := os.ReadFile(filepath.Join(dir, entry.Name())); {
		case errors.Is(err, fs.ErrNotExist): // it has just ended
		case err != nil:
			signIns.Err = err
		case json.Unmarshal(content, &stored) == nil:
			stored.Name = name
			signIns.Add(stored)
		}
	}
	return signIns
}
