package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
)

// updateKeys is each of the two steps of a rotation: before the Secret changes it adds the new keys, and afterwards it drops the old.
func (o *Link) updateKeys(ctx context.Context, con Console) (err error) {
	var update edit.KeyUpdate
	if update.NewHostKeys, err = readKeys(con, "--new-host-key", o.NewHostKeys); err != nil {
		return err
	}
	if update.NewClientKeys, err = readKeys(con, "--new-client-key", o.NewClientKeys); err != nil {
		return err
	}
	var updated edit.UpdatedKeys
	err = o.commit(ctx, con, func() ([]*LinkSide, error) {
		if updated = o.pair.UpdateKeys(update); !updated.Found {
			return nil, fmt.Errorf("%s has no link to %s that postern link made", o.To.Context, o.From.Context)
		}
		for _, r := range o.From.Replicas {
			if updated.Dropped != nil && (!r.Working() || r.HostKeys == nil) {
				return nil, o.From.explain(fmt.Errorf("nothing was changed, because the replica %s may still use %s: %s",
					r.Pod, strings.Join(updated.Dropped, " or "), cmp.Or(r.Error, "it has not reported its keys yet")))
			}
		}
		return []*LinkSide{&o.To}, nil
	})
	if err != nil {
		return err
	}
	for _, note := range o.From.site.Notes {
		con.warn("%s%s", o.From.prefix(), note)
	}
	if o.DryRun {
		return nil
	}
	if o.Wait {
		if err := awaitEnforced(ctx, time.Now().Add(o.Timeout), &o.To); err != nil {
			return err
		}
	}
	say(o.progress(con), "%s trusts these keys of %s: %s", o.To.Context, o.From.Context, strings.Join(updated.Trusted, " "))
	if updated.Dropped != nil {
		say(o.progress(con), "%s no longer trusts: %s", o.To.Context, strings.Join(updated.Dropped, " "))
	}
	if len(o.NewHostKeys)+len(o.NewClientKeys) > 0 {
		return nil
	}
	return o.From.explain(o.From.checkSameKeys())
}

// checkSameKeys fails while a rotation is under way, so that nobody takes the old keys to be dropped.
func (s *LinkSide) checkSameKeys() error {
	working := slices.DeleteFunc(slices.Clone(s.Replicas), func(r cluster.Replica) bool { return !r.Working() || r.HostKeys == nil })
	for _, r := range working {
		if first := working[0]; !slices.Equal(r.HostKeys, first.HostKeys) || !slices.Equal(r.ClientKeys, first.ClientKeys) {
			return fmt.Errorf("the replicas %s and %s use different keys, so both stay trusted (repeat this when the old pods are gone)",
				first.Pod, r.Pod)
		}
	}
	return nil
}
