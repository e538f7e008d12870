package main

import (
	"context"
	"path/filepath"

	"github.com/go-logr/logr"
	"golang.org/x/crypto/ssh"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/enforce"
	"github.com/postern-dev/postern/internal/health"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/sessions/control"
)

// keysFrom prefers --identity to the cluster's Secret.
func (f *runFlags) keysFrom(from *cluster.Gateway, log logr.Logger) func(context.Context) (host, client []ssh.Signer, err error) {
	return func(ctx context.Context) (host, client []ssh.Signer, err error) {
		var id identity.Identity
		if len(f.rules.IdentityFiles) > 0 {
			id, err = identity.FromFiles(f.rules.IdentityFiles)
		} else {
			id, err = replica.LoadIdentity(ctx, from.Clientset.CoreV1().Secrets(from.Namespace), replica.SecretName(f.serviceName), log)
		}
		return id.HostKeys, id.ClientKeys, err
	}
}

func (f *runFlags) adminServer(state *enforce.State, gateway *controllers.RuntimeController, log logr.Logger) func(context.Context) error {
	mux := health.Handler(state, gateway.Ready, buildVersion())
	if f.ferryCompat {
		health.ServeFerry(mux, gateway.Ready, func(port uint16) bool {
			around := state.Surroundings()
			return around.RulePorts[port] || around.ImportPorts[port]
		})
	}
	return func(ctx context.Context) error { return health.ListenAndServe(ctx, f.adminListen, mux, log) }
}

// controlServer answers postern who. The gateway runs without it, if it must.
func (f *runFlags) controlServer(instance string, gateway *controllers.RuntimeController, log logr.Logger) func(context.Context) error {
	return func(ctx context.Context) error {
		listener, err := control.Listen(ctx, instance, f.rules.SocketDir)
		if err != nil {
			log.Error(err, "cannot make the control socket, so postern who will not see this gateway")
			return nil
		}
		dir := f.dir
		if dir != "" {
			dir, _ = filepath.Abs(dir)
		}
		control.Serve(ctx, listener, func() control.Listing {
			return control.Listing{Instance: instance, Replica: f.podName, Dir: dir, Open: gateway.Open()}
		})
		return nil
	}
}
