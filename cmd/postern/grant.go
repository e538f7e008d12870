package main

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/access"
)

func newGrantCommand() *cobra.Command {
	var f changeFlags
	grant := edit.Grant{Action: access.Dial}
	var keyFiles []string
	var listen bool
	var lasts period
	cmd := &cobra.Command{
		Use:   "grant USER [TARGET...]",
		Short: "Give a user keys, groups or targets",
		Long: `Write the ConfigMaps that let USER, or group:NAME, reach each TARGET: a pattern such as
postgres:5432 or "*.staging.svc:*". It is safe to repeat. Each target gets a ConfigMap of its own,
and a grant that lasts longer is never shortened.`,
		Example: `  postern grant alice postgres:5432 --key alice.pub --for 2h
  curl -fsS https://github.com/bob.keys | postern grant bob --key - --group dba
  postern grant group:dba postgres:5432 --dry-run > dba.yaml`,
		Args: takes(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if grant.Subject, err = access.ParseSubject(args[0]); err != nil {
				return err
			}
			if len(args) > 1 {
				grant.Targets = args[1:]
			}
			if listen {
				grant.Action = access.Listen
			}
			if lasts != 0 {
				grant.Expires = time.Now().Add(time.Duration(lasts)).Round(time.Second)
			}
			return f.change().Grant(cmd.Context(), console(cmd), grant, keyFiles)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&keyFiles, "key", nil, "add the public keys in this `file` (OpenSSH, RFC 4716 or PEM), or - for standard input; repeatable")
	flags.BoolVar(&grant.ReplaceKeys, "replace-keys", false, "remove the user's other keys; the new ones take over their groups")
	flags.StringSliceVar(&grant.Groups, "group", nil, "put the user's keys in this `group`; repeatable")
	flags.Var(&lasts, "for", "let the targets expire after this `time`, such as 90m, 2h or 7d")
	flags.BoolVar(&listen, "listen", false, "the targets are where ssh -R may listen")
	f.register(cmd)
	return cmd
}

// A period is a positive duration that may start with days.
type period time.Duration

func (p *period) String() string { return "" }
func (p *period) Type() string   { return "time" }

func (p *period) Set(text string) error {
	var days uint64
	var rest time.Duration
	var dayErr, restErr error
	if count, after, found := strings.Cut(text, "d"); found {
		days, dayErr = strconv.ParseUint(count, 10, 15)
		text = "0h" + after
	}
	rest, restErr = time.ParseDuration(text)
	if *p = period(time.Duration(days)*24*time.Hour + rest); dayErr != nil || restErr != nil || *p < period(time.Second) {
		return errors.New("expected a time such as 90m, 2h or 7d")
	}
	return nil
}
