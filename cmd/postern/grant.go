package main

import (
	"math"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/access"
)

func newGrantCommand() *cobra.Command {
	var change cli.Change
	cmd := &cobra.Command{
		Use:   "grant USER [TARGET...]",
		Short: "Give a user keys, groups or targets",
		Long: `Write the ConfigMaps that let USER, or group:NAME, reach each TARGET: a pattern such as
postgres:5432 or "*.staging.svc:*", or a Service as svc/NAME[.NAMESPACE][:PORT]. A Service's port may
be a name, and may be left out if it has only one. It is safe to repeat. Each target gets a ConfigMap of
its own, and a grant that lasts longer is never shortened. With --approval-by, USER only gets the right to
ask for the targets.`,
		Example: `  postern grant alice postgres:5432 --key alice.pub --for 2h
  curl -fsS https://github.com/bob.keys | postern grant bob --key - --group dba
  postern grant alice svc/web.shop:http
  postern grant group:payments --selector access=dev --service-namespace payments
  postern grant group:dev postgres.prod.svc:5432 --approval-by group:dba --approval-max 4h
  postern grant group:dba postgres:5432 --dry-run > dba.yaml`,
		Args: takes(1, math.MaxInt),
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&change.KeyFiles, "key", nil,
		"add the public keys in this `file` (OpenSSH, RFC 4716 or PEM), or - for standard input; repeatable")
	flags.BoolVar(&change.ReplaceKeys, "replace-keys", false, "remove the user's other keys; the new ones take over their groups")
	flags.StringSliceVar(&change.Groups, "group", nil, "put the user's keys in this `group`; repeatable")
	flags.Func("for", "let the targets expire after this `time`, such as 90m, 2h or 7d", func(text string) (err error) {
		change.For, err = access.ParsePeriod(text)
		return err
	})
	flags.BoolVar(&change.Listen, "listen", false, "the targets are addresses on which ssh -R may listen")
	flags.StringSliceVar(&change.Approval.By, "approval-by", nil,
		"grant the targets only on request: `who` may approve, as USER, group:NAME, or self to ask only for a reason; repeatable")
	flags.Func("approval-max", "the longest `time` that may be asked for (default 1h)", func(text string) (err error) {
		change.Approval.Max, err = access.ParsePeriod(text)
		return err
	})
	flags.Func("approval-count", "the `number` of approvers that a request needs (default 1)", (*count)(&change.Approval.Count).Set)
	registerTargetChange(cmd, &change, cli.Change.Grant)
	return cmd
}
