package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/printable"
)

// undo removes the Services that args name or, without any, the whole link. It also waits if there is nothing to change, because an
// earlier --undo may not be enforced yet.
func (o *Link) undo(ctx context.Context, con Console, args []string) error {
	var undo *edit.Undo
	var missing []string
	var stillShared bool
	made := map[*LinkSide][]types.NamespacedName{}
	err := o.commit(ctx, con, func() (_ []*LinkSide, err error) {
		if undo, err = o.pair.NewUndo(o.goneAddress()); err != nil {
			return nil, err
		}
		for _, side := range o.sides() {
			made[side] = append(made[side], side.importedServices(ctx)...)
		}
		missing, stillShared = o.draftUndo(undo, args)
		return o.sides(), nil // From first, as its grants admit the streams, and a rule is found by its import in To
	})
	if err != nil {
		return err
	}
	if err := o.reportUndo(con, undo, missing); err != nil || o.DryRun {
		return err
	}
	if stillShared && undo.Removed != nil {
		if err := o.removeIdentityIfLast(ctx, con); err != nil {
			return err
		}
	}
	if !o.Wait {
		return nil
	}
	deadline := time.Now().Add(o.Timeout)
	if err := awaitEnforced(ctx, deadline, o.sides()...); err != nil {
		return err
	}
	for _, side := range o.sides() {
		if err := cluster.Poll(ctx, deadline, func() error { return side.checkDeleted(ctx, made[side]) }); err != nil {
			return fmt.Errorf("the link is undone, but in %w", side.explain(err))
		}
	}
	return nil
}

// goneAddress returns the HOST:PORT that a flag gives for the site that is gone, or "".
func (o *Link) goneAddress() string {
	for _, side := range o.sides() {
		if route, err := edit.RouteTo(side.site, side.Address); err == nil && side.gone != nil {
			return route.Address
		}
	}
	return ""
}

// draftUndo returns a phrase for each thing that was not linked.
func (o *Link) draftUndo(undo *edit.Undo, args []string) (missing []string, stillShared bool) {
	for _, arg := range args {
		what := edit.Unshare{Selector: o.Selector, OriginGiven: serviceName(arg, "").Namespace != "", ImportGiven: o.As+o.Into != ""}
		what.Origin, what.Import = o.names(arg)
		if o.Selector != "" {
			arg = fmt.Sprintf("what %q picks in %s", o.Selector, arg)
		}
		if !undo.Share(what) {
			missing = append(missing, fmt.Sprintf("no link imports %s from %s into %s", arg, o.From.Context, o.To.Context))
		}
	}
	if len(args) > 0 {
		undo.NoteStillShared()
		stillShared = undo.IdentityIfUnused()
	} else if undo.Everything(); undo.Removed == nil {
		missing = append(missing, fmt.Sprintf("no link between %s and %s was found", o.From.Context, o.To.Context))
	}
	if len(args) == 0 || missing != nil {
		undo.NoteUnattributed()
	}
	return missing, stillShared
}

// removeIdentityIfLast looks again, because two commands that remove the last two Services at once each see the other's.
func (o *Link) removeIdentityIfLast(ctx context.Context, con Console) error {
	if o.From.gone != nil || o.To.gone != nil {
		return nil //nolint:nilerr // the undo has said what is left there
	}
	again := *o
	again.Output = ""
	if o.Output != "" {
		con.Out = con.Err
	}
	return again.commit(ctx, con, func() ([]*LinkSide, error) {
		undo, err := again.pair.NewUndo("")
		if err == nil {
			undo.IdentityIfUnused()
		}
		return again.sides(), err
	})
}

func (o *Link) reportUndo(con Console, undo *edit.Undo, missing []string) error {
	for _, removed := range undo.Removed {
		if !o.DryRun {
			say(o.progress(con), "removed %s", removed)
		}
	}
	for _, side := range o.sides() {
		switch {
		case side.gone != nil && undo.Removed == nil:
			return fmt.Errorf("nothing was changed: %s, and %s cannot be read: %w", strings.Join(missing, ", "), side.Context, side.gone)
		case side.gone != nil:
			side.reportLeft(con, undo)
		case side.hasNoReplica():
			con.warn("%v, so the Services that it has made stay", side.explain(side.Gateway.NoReplica()))
		}
	}
	for _, phrase := range missing {
		say(con.Err, "nothing to change: %s", phrase)
	}
	return nil
}

// reportLeft says how to remove the other half of what was removed.
func (s *LinkSide) reportLeft(con Console, undo *edit.Undo) {
	con.warn("%s was not changed, because it cannot be read: %v", s.Context, s.gone)
	say(con.Err, "If it still exists, repeat this command once it can be read, or remove its part with:")
	context, namespace := s.Context, cmp.Or(undo.GoneNamespace, s.Cluster.Namespace, "NAMESPACE")
	if context == s.site.User { // it stands in for a context
		context = "CONTEXT"
	}
	kubectl := fmt.Sprintf("kubectl --context %s -n %s delete configmap", printable.ShellWord(context), printable.ShellWord(namespace))
	if undo.LeftNames != nil {
		say(con.Err, "  %s --ignore-not-found %s", kubectl, strings.Join(undo.LeftNames, " "))
	}
	for _, label := range undo.LeftLabels {
		say(con.Err, "  %s -l %s", kubectl, label)
	}
}

// importedServices returns those that the ConfigMaps of the side's snapshot ask for.
func (s *LinkSide) importedServices(ctx context.Context) (names []types.NamespacedName) {
	if s.gone != nil || s.hasNoReplica() {
		return nil
	}
	s.ReadImports(ctx)
	for _, m := range s.Mirrors() {
		names = append(names, m.Service)
		for _, member := range m.Members {
			names = append(names, member.Service)
		}
	}
	for _, item := range catalog.FromConfigMaps(s.ConfigMaps, s.Settings).Items {
		if item.Import != nil {
			names = append(names, item.Import.Service)
		}
	}
	return names
}

// checkDeleted accepts that one of the Services remains if another ConfigMap imports it.
func (s *LinkSide) checkDeleted(ctx context.Context, before []types.NamespacedName) error {
	if before == nil {
		return nil
	}
	snapshot, err := s.Gateway.Snapshot(ctx)
	if err != nil {
		return err
	}
	wanted := (&LinkSide{Snapshot: snapshot}).importedServices(ctx)
	for _, name := range before {
		if slices.Contains(wanted, name) {
			continue
		}
		if owner, err := s.Gateway.OwnerOf(ctx, name); err != nil {
			return err
		} else if owner == cluster.ThisGateway {
			return fmt.Errorf("the gateway has not deleted the Service %s", name)
		}
	}
	return nil
}
