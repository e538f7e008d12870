package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern-dev/postern/internal/config"
)

type runFlags struct {
	clusterFlags
	dir           string
	sshListen     string
	adminListen   string
	publicAddress string
	identityFiles []string
	socketDir     string
	drainTimeout  time.Duration
	logFormat     string
	verbose       bool
}

func newRunCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the gateway",
		Long: `Run the gateway on the ConfigMaps of one namespace, or of a folder.

Each flag can also be set in the environment: POSTERN_SSH_LISTEN for --ssh-listen,
and so on. Diagnostics go to standard error, the audit log to standard output.`,
		Example: `  postern run -n postern
  postern run --dir ./config --identity ./host_key`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(cmd.Flags()); err != nil {
				return err
			}
			return run(cmd.Context(), &f)
		},
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.StringVar(&f.dir, "dir", "", "read ConfigMaps from this `folder` instead of a cluster")
	flags.StringVar(&f.sshListen, "ssh-listen", ":2222", "`address` for SSH")
	flags.StringVar(&f.adminListen, "admin-listen", ":8080", "`address` for /healthz, /readyz and /metrics")
	flags.StringVar(&f.publicAddress, "public-address", "", "the `host:port` that people use, for the command that a plain ssh shows them")
	flags.StringArrayVar(&f.identityFiles, "identity", nil, "private key `file`, created if missing; repeatable")
	flags.StringVar(&f.socketDir, "socket-dir", config.DefaultSocketDir, "the `folder` that unix sockets in grants and rules must lie under")
	flags.DurationVar(&f.drainTimeout, "drain-timeout", 20*time.Second, "how long open streams may go on after SIGTERM")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "also log connections that do not log in")
	return cmd
}

// complete reads the environment, and checks the flags against each other.
func (f *runFlags) complete(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		variable := "POSTERN_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !flag.Changed {
			if setErr := flags.Set(flag.Name, value); setErr != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", variable, setErr))
			}
		}
	})
	switch {
	case err != nil:
		return err
	case f.dir != "" && f.kubeconfig+f.context != "":
		return errors.New("--dir stands in for a cluster, so it cannot go with --kubeconfig or --context")
	case len(f.identityFiles) == 0:
		return errors.New("--identity FILE is needed, to keep the host key in (a missing file is created)")
	}
	f.socketDir, err = filepath.Abs(f.socketDir)
	return err
}
