package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestServersRefuseToStartOnWindows(t *testing.T) {
	for _, server := range []*cobra.Command{newRunCommand(), newGatewayAPICommand()} {
		// Should it start after all, it finds no cluster.
		server.SetArgs([]string{"--kubeconfig", t.TempDir()})
		server.SilenceErrors, server.SilenceUsage = true, true
		err := notOnWindows("windows", server).Execute()
		if want := server.Name() + " does not work on Windows"; err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
