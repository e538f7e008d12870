package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

// notOnWindows makes a server refuse to start on Windows. It relies on Unix signals, and on file modes to keep its keys and its
// control socket private.
func notOnWindows(goos string, cmd *cobra.Command) *cobra.Command {
	if goos == "windows" {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error {
			return fmt.Errorf("%s does not work on Windows, which has only the client commands (use Linux, WSL or macOS)", cmd.CommandPath())
		}
	}
	return cmd
}
