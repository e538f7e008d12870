package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
)

// A Change holds the options of the commands that change access in one cluster.
type Change struct {
	Writing
	Cluster Cluster
	// Folder, if it has a Dir, replaces the Cluster for Prune and RevokeKeys.
	Folder Source
	Wait   bool

	// Targets and Groups are what to grant or revoke.
	Targets, Groups []string
	// Selection picks Services by label, if it has a Selector.
	Selection edit.Selection
	// KeyFiles, ReplaceKeys, Listen and For apply only to Grant. For is how long the Targets are granted, or zero for no limit.
	KeyFiles            []string
	ReplaceKeys, Listen bool
	For                 time.Duration
	// Approval, if it has approvers, makes Grant offer the Targets on request.
	Approval edit.Approval
	// Force writes a lock even if no gateway would read it.
	Force bool
}

// A plan is what one command does to the ConfigMaps.
type plan struct {
	edit func(*edit.Draft) error
	// worksOffline means that a dry run does not need a cluster.
	worksOffline bool
	// needsGateway means that nothing is written if no gateway would read it.
	needsGateway bool
	// needsServices means that the edit names or selects Services.
	needsServices bool
	// endsRecords means that sign-ins and requests are read even if no ConfigMap gives them an effect, and that a wait covers them.
	endsRecords bool
}

// Grant gives keys, groups or targets to a subject.
func (c Change) Grant(ctx context.Context, con Console, subject access.Subject) (err error) {
	grant := edit.Grant{
		Subject: subject, Action: access.Dial, Targets: c.Targets, Selection: c.Selection, Groups: c.Groups, ReplaceKeys: c.ReplaceKeys,
		Approval: c.Approval,
	}
	if c.Listen {
		grant.Action = access.Listen
	}
	if c.For != 0 {
		grant.Expires = time.Now().Add(c.For).Round(time.Second)
	}
	if grant.KeyLines, err = readKeys(con, "--key", c.KeyFiles); err != nil {
		return err
	}
	add := func(d *edit.Draft) error { return d.Grant(grant) }
	return c.apply(ctx, con, plan{edit: add, worksOffline: true, needsServices: c.dials()})
}

func (c Change) dials() bool { return !c.Listen && (c.Targets != nil || c.Selection.Selector != "") }

func (c Change) snapshot(ctx context.Context, con Console, p plan) (*cluster.Snapshot, error) {
	snapshot, err := c.Cluster.snapshot(ctx)
	if err == nil && p.needsServices {
		c.Cluster.readServices(ctx, con, snapshot, serviceInterest{targets: c.Targets, selected: c.Selection.Namespace})
	}
	if err == nil && (p.endsRecords || snapshot.UsesRecords()) {
		snapshot.ReadSignIns(ctx)
	}
	return snapshot, err
}

// Revoke removes keys, groups or targets from a subject. It ends a user's approvals for those targets and, if it removes
// everything, their sign-ins.
func (c Change) Revoke(ctx context.Context, con Console, subject access.Subject) error {
	revocation := edit.Revocation{Subject: subject, Targets: c.Targets, Selection: c.Selection, Groups: c.Groups}
	remove := func(d *edit.Draft) error { return d.Revoke(revocation) }
	return c.apply(ctx, con, plan{edit: remove, needsServices: c.dials(), endsRecords: revocation.EndsRequests()})
}

// Lock blocks a subject's logins. With Wait the lock is written even if no gateway runs, and then the wait fails.
func (c Change) Lock(ctx context.Context, con Console, subject access.Subject) error {
	lock := func(d *edit.Draft) error {
		d.Lock(subject)
		return nil
	}
	return c.apply(ctx, con, plan{edit: lock, worksOffline: true, needsGateway: !c.Force && !c.Wait})
}

// Unlock undoes Lock.
func (c Change) Unlock(ctx context.Context, con Console, subject access.Subject) error {
	return c.apply(ctx, con, plan{edit: func(d *edit.Draft) error {
		d.Unlock(subject)
		return nil
	}})
}

// apply drafts a plan and writes it. After a conflict with another writer, it drafts again.
func (c Change) apply(ctx context.Context, con Console, p plan) error {
	if c.DryRun {
		return c.preview(ctx, con, p)
	}
	const attempts = 8
	versions, outcome := cluster.Versions{}, "nothing to change in"
	for attempt := 1; ; attempt++ {
		snapshot, err := c.snapshot(ctx, con, p)
		if err != nil {
			return err
		}
		draft := c.Cluster.draft(snapshot)
		if err := p.edit(draft); err != nil {
			return err
		}
		if err := snapshot.CheckRead(); err != nil && p.needsGateway {
			return fmt.Errorf("%w\nnothing was written (--force writes it anyway)", err)
		}
		if draft.Changes() != nil || draft.Endings() != nil {
			outcome = "written to"
		}
		err = c.write(ctx, con, snapshot.Gateway, draft, versions, "")
		err = errors.Join(err, c.endRecords(ctx, con, snapshot, draft, versions))
		if cluster.Outdated(err) && attempt < attempts {
			continue
		}
		if err := c.report(con, draft, "", err); err != nil {
			return err
		}
		say(c.progress(con), "%s %s", outcome, snapshot.Gateway.Where())
		if !c.Wait {
			con.warnOf(snapshot.CheckWorking())
		} else if err := c.wait(ctx, con, snapshot, versions, p); err != nil {
			return fmt.Errorf("the change is written, but %w", err)
		}
		return nil
	}
}

// endRecords continues after a failure, so that as many as possible end.
func (c Change) endRecords(
	ctx context.Context, con Console, snapshot *cluster.Snapshot, draft *edit.Draft, versions cluster.Versions,
) (failures error) {
	for _, s := range draft.Endings() {
		err := snapshot.EndRecord(ctx, s.Record, versions)
		failures = errors.Join(failures, err)
		if err == nil {
			say(c.progress(con), "ended %s", s.Description)
		}
	}
	return failures
}

// wait returns once every replica enforces what was written.
func (c Change) wait(ctx context.Context, con Console, snapshot *cluster.Snapshot, versions cluster.Versions, p plan) error {
	if err := snapshot.CheckRead(); err != nil {
		return err
	}
	if p.endsRecords && snapshot.UsesRecords() {
		if err := snapshot.Gateway.MarkRecords(ctx, versions); err != nil {
			con.warn("the wait does not cover sign-ins and approvals that had already ended: %v", err)
		}
	}
	replicas, err := snapshot.Gateway.Wait(ctx, versions, c.Timeout, configmap.Authorized, configmap.Allows, configmap.Peer)
	if err != nil {
		return err
	}
	var names []string
	for _, r := range replicas {
		names = append(names, r.Pod)
	}
	say(c.progress(con), "enforced by every replica: %s", strings.Join(names, ", "))
	return nil
}

func (c Change) preview(ctx context.Context, con Console, p plan) error {
	var draft *edit.Draft
	switch snapshot, err := c.snapshot(ctx, con, p); {
	case err == nil:
		con.warnOf(snapshot.CheckWorking())
		draft, c.previewed = c.Cluster.draft(snapshot), c.previewClaim(ctx, con, snapshot.Gateway)
	case p.worksOffline && !c.Cluster.Named:
		con.warn("assuming an empty namespace: %v", err)
		settings := configmap.Settings{LabelKey: c.Cluster.LabelKey, SocketDir: configmap.DefaultSocketDir, Namespace: c.Cluster.Namespace}
		settings.Services = catalog.PodScope(c.Cluster.Namespace, c.Cluster.ClusterDomain, []string{service.AnyNamespace})
		draft, c.previewed = edit.NewDraft(nil, settings, time.Now()), c.previewClaim(ctx, con, nil)
	default:
		return err
	}
	if err := p.edit(draft); err != nil {
		return err
	}
	return c.report(con, draft, "", nil)
}
