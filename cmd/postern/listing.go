package main

import (
	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/policy/access"
)

// optional returns the only argument, or "".
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func newUsersCommand() *cobra.Command {
	var listing cli.Listing
	cmd := &cobra.Command{
		Use:   "users [USER]",
		Short: "List the users, with their keys, groups and locks",
		Long: `List everyone whom a ConfigMap names or who is signed in, or only USER. Each key, certificate authority and
sign-in has a row, with its groups, its end, and the lock or other reason if it does not admit. The user *
has the authorities that may admit any name. Exits with 1 if the sign-ins cannot all be read.`,
		Example: `  postern users -n postern
  postern users alice --dir ./config -o json`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return listing.Users(cmd.Context(), console(cmd), optional(args))
		},
	}
	registerOutput(cmd, &listing.Output)
	cmd.ValidArgsFunction = registerSource(cmd, &listing.Source).completeUser
	return cmd
}

func newGrantsCommand() *cobra.Command {
	var listing cli.Listing
	cmd := &cobra.Command{
		Use:   "grants [USER]",
		Short: "List the grants, with their ends",
		Long: `List every grant, those of USER and their groups, or those of group:NAME, with its times, its condition
and the approval that it needs. Its state is current, future or expired. A denial or a lock may override a
current grant: can-i tells.`,
		Example: `  postern grants -n postern
  postern grants group:dba --dir ./config`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var subject access.Subject
			if len(args) > 0 {
				if subject, err = access.ParseSubject(args[0]); err != nil {
					return err
				}
			}
			return listing.Grants(cmd.Context(), console(cmd), subject)
		},
	}
	registerOutput(cmd, &listing.Output)
	cmd.ValidArgsFunction = registerSource(cmd, &listing.Source).completeUser
	return cmd
}

func newRequestsCommand() *cobra.Command {
	var listing cli.Listing
	cmd := &cobra.Command{
		Use:   "requests [USER]",
		Short: "List the requests for access, and the approvals in force",
		Long: `List the requests of USER or of everyone: the target, the time and the reason that were given, who has
approved, and what a request still needs or why it is closed. The gateway soon deletes those that are
closed, so use audit for the past. Exits with 1 if they cannot all be read.`,
		Example: `  postern requests -n postern
  postern requests alice --dir ./config --state-dir ./state`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return listing.Requests(cmd.Context(), console(cmd), optional(args))
		},
	}
	registerOutput(cmd, &listing.Output)
	cmd.ValidArgsFunction = registerSource(cmd, &listing.Source).completeUser
	return cmd
}
