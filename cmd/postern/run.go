package main

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/reload"
)

// A part is something that runs until its context ends.
type part = func(context.Context) error

// run wires the gateway: ConfigMaps -> a controller for each kind -> store -> runtime.
func run(ctx context.Context, f *runFlags) error {
	w, err := f.connect()
	if err != nil {
		return err
	}
	store := reload.NewStore(reload.StoreConfig{
		SocketDir: f.rules.SocketDir, MaxStaleness: f.maxStaleness, Limits: reload.Limits(f.textLimits),
	})
	var (
		serving        latest.Value[report.Serving]      // written by the runtime
		importFailures latest.Value[[]configmap.Problem] // written by discovery
		team           latest.Value[replica.Team]        // written by the replica
		recordVersions latest.Value[map[string]string]   // written by the replica
		issuers        latest.Value[[]report.Issuer]     // written by the sign-ins
		sharing        controllers.Sharing               // peers -> runtime -> discovery -> runtime
	)
	records := w.records(store, &team, &recordVersions, &issuers)
	runtime := w.runtime(store, records, &sharing, &serving)
	discovery := w.discovery(store, &sharing, &team, &importFailures)
	parts := []part{
		w.allows(store).Run,
		w.authorized(store).Run,
		w.facts(store).Run,
		w.unknownKinds(store).Run,
		w.issuers(store).Run,
		w.peers(store, &sharing).Run,
		w.services(store).Run,
		records.Run,
		discovery.Run,
		w.healthServer(store, runtime.Ready, &serving, &importFailures, &team),
		w.controlServer(runtime.Open, runtime.Disconnect),
		paceCollector,
	}
	if w.directory != nil {
		parts = append(parts, w.directory.Run)
	} else {
		member := w.replica(store, &serving, &importFailures, &issuers, &team, &recordVersions)
		parts = append(parts, w.endpoints(discovery.UpdateIPs).Run, member.Run)
	}
	if f.networkPolicies {
		parts = append(parts, w.policies(discovery, &team).Run)
	}
	return runAround(ctx, runtime.Run, parts)
}

// runAround runs the runtime and the other parts under one errgroup. When ctx ends or a part fails, the
// runtime drains. The other parts outlive it, so that revocation works until the end.
func runAround(ctx context.Context, runtime part, parts []part) error {
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return part(lasting) })
	}
	group.Go(func() error {
		defer end()
		return runtime(ctx)
	})
	return group.Wait()
}
