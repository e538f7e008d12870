// Command postern is an SSH gateway whose access is set by labelled ConfigMaps.
// Under the name kubectl-postern it is a plugin of kubectl.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/postern-dev/postern/internal/cli"
	"github.com/postern-dev/postern/internal/cli/connect"
	"github.com/postern-dev/postern/internal/printable"
)

// answersByStatus marks a command whose exit status 1 means no, so that its errors exit with 2.
const answersByStatus = "answersByStatus"

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	root := newRootCommand()
	switch name := filepath.Base(os.Args[0]); {
	case strings.HasPrefix(name, "kubectl-"):
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl postern"}
	case strings.HasPrefix(name, "kubectl_complete-"):
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, os.Args[1:]...))
	}
	cmd, err := root.ExecuteContextC(ctx)
	status := printError(cmd, err)
	closeStderr()
	os.Exit(status)
}

// printError prints the error with which a command ended, if any, and returns the exit status.
func printError(cmd *cobra.Command, err error) int {
	if err == nil {
		return 0
	}
	if errors.Is(err, cli.ErrNo) {
		return 1
	}
	if status, ok := errors.AsType[connect.ExitError](err); ok {
		return int(status)
	}
	for line := range strings.Lines("error: " + err.Error()) {
		_, _ = fmt.Fprintln(stderr, printable.String(strings.TrimSpace(line)))
	}
	if cmd.Annotations[answersByStatus] != "" {
		return 2
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "postern",
		Short:         "An SSH gateway whose access is set by labelled ConfigMaps",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w (see %s --help)", err, cmd.CommandPath())
	})
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	cobra.EnableCommandSorting = false
	group("Use your access", newConnectCommand())
	group("Give access", newGrantCommand(), newUnlockCommand(), newLinkCommand())
	group("Take access away", newRevokeCommand(), newLockCommand(), newDisconnectCommand(), newPruneCommand())
	group("See who has access", newUsersCommand(), newGrantsCommand(), newSignInsCommand(), newRequestsCommand(),
		newCanICommand(), newWhoCanCommand())
	group("See who uses it", newWhoCommand(), newAuditCommand())
	group("Set up and check", newStatusCommand(), newCheckCommand(), newIdentityCommand(), newNetworkPoliciesCommand())
	group("Serve", notOnWindows(runtime.GOOS, newRunCommand()), notOnWindows(runtime.GOOS, newGatewayAPICommand()), newHTTPFactsCommand())
	root.AddCommand(newVersionCommand())
	return root
}

// takes checks the number of arguments, and shows the usage if it is wrong.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s (see %s --help)", cmd.UseLine(), cmd.CommandPath())
		}
		return nil
	}
}
