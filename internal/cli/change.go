package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Change holds the options of the commands that change access in one cluster.
type Change struct {
	Writing
	Cluster Cluster
	Wait    bool
	// Force writes a lock that no gateway would read.
	Force bool
}

// A plan is what one command does to the ConfigMaps.
type plan struct {
	amend func(*edit.Draft) error
	// worksOffline means that a dry run makes sense with no cluster to look at.
	worksOffline bool
	// needsGateway means that it is refused if no gateway would read it.
	needsGateway bool
}

// Grant adds the keys in keyFiles to a grant, and writes it.
func (c Change) Grant(ctx context.Context, con Console, grant edit.Grant, keyFiles []string) (err error) {
	if grant.KeyLines, err = readKeys(con, keyFiles); err != nil {
		return err
	}
	return c.apply(ctx, con, plan{amend: func(d *edit.Draft) error { return d.Grant(grant) }, worksOffline: true})
}

// Revoke takes keys, groups or targets away.
func (c Change) Revoke(ctx context.Context, con Console, revocation edit.Revocation) error {
	return c.apply(ctx, con, plan{amend: func(d *edit.Draft) error { return d.Revoke(revocation) }})
}

// Lock shuts a subject out. With Wait the lock is written even where no gateway runs, and it is the wait that fails.
func (c Change) Lock(ctx context.Context, con Console, subject access.Subject) error {
	lock := func(d *edit.Draft) error {
		d.Lock(subject)
		return nil
	}
	return c.apply(ctx, con, plan{amend: lock, worksOffline: true, needsGateway: !c.Force && !c.Wait})
}

// Unlock undoes Lock.
func (c Change) Unlock(ctx context.Context, con Console, subject access.Subject) error {
	return c.apply(ctx, con, plan{amend: func(d *edit.Draft) error {
		d.Unlock(subject)
		return nil
	}})
}

// apply drafts a plan and writes it. If someone else writes meanwhile, it drafts again.
func (c Change) apply(ctx context.Context, con Console, e plan) error {
	if c.DryRun {
		return c.preview(ctx, con, e)
	}
	const attempts = 8
	versions, wrote := cluster.Versions{}, false
	for attempt := 1; ; attempt++ {
		gateway, snapshot, err := c.Cluster.snapshot(ctx)
		if err != nil {
			return err
		}
		draft := c.draft(gateway, snapshot)
		if err := e.amend(draft); err != nil {
			return err
		}
		if unread := gateway.Unread(snapshot); unread != nil && e.needsGateway {
			return fmt.Errorf("%w\nnothing was written (--force writes it all the same)", unread)
		}
		wrote = wrote || draft.Changes() != nil
		err = c.write(ctx, con, gateway, draft, versions, "")
		if cluster.Outdated(err) && attempt < attempts {
			continue
		}
		if err := c.tell(con, draft, "", err); err != nil {
			return err
		}
		if c.Output == "" && wrote {
			say(con.Out, "written to %s", gateway.Where())
		} else if c.Output == "" {
			say(con.Out, "nothing to change in %s", gateway.Where())
		}
		return c.confirm(ctx, con, gateway, snapshot, versions)
	}
}

func (c Change) draft(gateway *cluster.Installation, snapshot *cluster.Snapshot) *edit.Draft {
	draft := edit.NewDraft(snapshot.ConfigMaps, snapshot.Settings, time.Now())
	draft.Location = edit.Location{Name: gateway.Where(), Flags: c.Cluster.Flags}
	return draft
}

// confirm waits until the replicas enforce what was written or, without Wait, warns if they may not.
func (c Change) confirm(ctx context.Context, con Console, gateway *cluster.Installation, snapshot *cluster.Snapshot, v cluster.Versions) error {
	if !c.Wait {
		warnOfDoubt(con, gateway, snapshot)
		return nil
	}
	if unread := gateway.Unread(snapshot); unread != nil {
		return fmt.Errorf("the change is written, but %w", unread)
	}
	return c.await(ctx, con, gateway, v, configmap.Authorized, configmap.Allows)
}

func (c Change) preview(ctx context.Context, con Console, e plan) error {
	var draft *edit.Draft
	switch gateway, snapshot, err := c.Cluster.snapshot(ctx); {
	case err == nil:
		warnOfDoubt(con, gateway, snapshot)
		draft = c.draft(gateway, snapshot)
	case e.worksOffline && !c.Cluster.Named:
		con.warn("drafting as for an empty namespace: %v", err)
		settings := configmap.Settings{LabelKey: c.Cluster.LabelKey, SocketDir: configmap.DefaultSocketDir, Namespace: c.Cluster.Namespace}
		draft = edit.NewDraft(nil, settings, time.Now())
	default:
		return err
	}
	if err := e.amend(draft); err != nil {
		return err
	}
	return c.tell(con, draft, "", nil)
}

func warnOfDoubt(con Console, gateway *cluster.Installation, snapshot *cluster.Snapshot) {
	if doubt := gateway.Doubt(snapshot); doubt != nil {
		con.warn("%v", doubt)
	}
}
