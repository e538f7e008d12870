package main

import (
	"context"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/admin"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/feed"
	"github.com/postern-dev/postern/internal/identity"
	"github.com/postern-dev/postern/internal/live"
	"github.com/postern-dev/postern/reload"
)

// run wires the gateway: ConfigMap -> controller -> Store -> gateway.
func run(ctx context.Context, f *runFlags) error {
	log, err := newLogger(f.logFormat, f.verbose)
	if err != nil {
		return err
	}
	id, err := identity.FromFiles(f.identityFiles)
	if err != nil {
		return err
	}
	var parts []func(context.Context) error
	var from cluster
	var directory *controllers.Directory
	if f.dir != "" {
		directory = controllers.NewDirectory(&controllers.DirectoryConfig{Path: f.dir, LabelKey: string(f.labelKey)})
		parts = append(parts, directory.Run)
	} else if from, err = f.connect(); err != nil {
		return err
	}

	store := reload.NewStore(reload.StoreConfig{SocketDir: f.socketDir})
	state := (*live.State)(store)
	allow := controllers.NewAllowController(&controllers.AllowControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Allows),
	})
	authorized := controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Authorized),
	})
	gateway := controllers.NewRuntimeController(&controllers.RuntimeControllerConfig{
		Namespace: from.namespace, Clientset: from.clientset, Directory: directory, Store: store, Logger: log,
		LabelSelector: f.labelKey.selector(config.Rules),
		SSHListen:     f.sshListen, HostKeys: id.HostKeys, PublicAddress: f.publicAddress, DrainTimeout: f.drainTimeout, Audit: os.Stdout,
	})
	unknown := feed.NewUnknownKinds(string(f.labelKey), feed.NewSource((*feed.Directory)(directory), from.clientset, from.namespace), state, log)
	parts = append(parts, allow.Run, authorized.Run, unknown.Run, func(ctx context.Context) error {
		return admin.ListenAndServe(ctx, f.adminListen, admin.Handler(state.Healthy, gateway.Ready), log)
	})
	return runAround(ctx, gateway.Run, parts)
}

// runAround runs all under one errgroup. When ctx ends or a part fails, the
// gateway drains; the parts outlive it, so that revocation works to the last.
func runAround(ctx context.Context, gateway func(context.Context) error, parts []func(context.Context) error) error {
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part(lasting) })
	}
	group.Go(func() error {
		defer end()
		return gateway(ctx)
	})
	return group.Wait()
}
