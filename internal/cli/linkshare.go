package cli

// This file drafts the Services that postern link adds to a link.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/imports"
)

// DefaultFirstPort is for a rule that is written without --first-port.
const DefaultFirstPort = 10001

// A linkPlan is what one command shares.
type linkPlan struct {
	shares []*edit.Share
	rules  []*edit.RuleLink
	// picked are the names of the Services that a selector is known to share now.
	picked []string
}

func (o *Link) share(ctx context.Context, con Console, args []string) error {
	var plan linkPlan
	err := o.commit(ctx, con, func() (_ []*LinkSide, err error) {
		plan, err = o.draftShares(ctx, args)
		// Every command starts with the same site, so that of two at once one fails to create the identity, and then adopts the other's.
		if plan.rules == nil && slices.Min(o.From.site.Pins) < slices.Min(o.To.site.Pins) {
			return []*LinkSide{&o.From, &o.To}, err
		}
		return []*LinkSide{&o.To, &o.From}, err // --undo finds a rule by its import
	})
	if err != nil || o.DryRun || !o.Wait {
		return err
	}
	deadline := time.Now().Add(o.Timeout)
	if err := awaitEnforced(ctx, deadline, o.sides()...); err != nil {
		return err
	}
	return o.awaitWorking(ctx, con, deadline, plan)
}

func (o *Link) draftShares(ctx context.Context, args []string) (plan linkPlan, err error) {
	if o.Selector != "" {
		return o.draftSelector(ctx, args[0])
	}
	o.To.ReadImports(ctx)
	mirrors, named := o.To.Mirrors(), map[types.NamespacedName]bool{}
	for _, arg := range args {
		origin, imported := o.names(arg)
		if named[origin] {
			return plan, fmt.Errorf("the Service %s is named twice (for several of its ports, repeat --port)", origin)
		}
		named[origin] = true
		only := o.Ports
		if _, port, hasPort := strings.Cut(arg, ":"); hasPort {
			only = append(slices.Clone(only), port)
		}
		export, err := o.From.Gateway.Export(ctx, origin, only, o.From.note)
		if err != nil {
			return plan, o.From.explain(err)
		}
		if export.Unready && o.Host == "" {
			o.From.note("the Service %s has no ready endpoint, so connections to it fail for now", origin)
		}
		if err := o.checkNameFree(ctx, origin, imported, mirrors); err != nil {
			return plan, o.To.explain(err)
		}
		share := &edit.Share{Origin: origin, Import: imported, Host: o.Host, Ports: export.ClientPorts}
		if why := o.whyRule(imported); why != "" {
			err = o.draftRule(ctx, &plan, share, export, why)
		} else {
			err = o.draftNamed(ctx, &plan, share, export)
		}
		if err != nil {
			return plan, err
		}
	}
	return plan, nil
}

// checkNameFree covers the Services that no ConfigMap names. Without permission to get one, the gateway reports a conflict later.
func (o *Link) checkNameFree(ctx context.Context, origin, imported types.NamespacedName, mirrors []imports.Mirror) error {
	if owner, _ := o.To.Gateway.OwnerOf(ctx, imported); owner == cluster.SomeoneElse {
		return fmt.Errorf("the Service %s exists and is not the gateway's (choose another name with --as)", imported)
	}
	for _, m := range mirrors {
		if m.Service == imported && (m.Peer != o.From.site.User || types.NamespacedName(m.Origin) != origin) {
			return fmt.Errorf("the Service %s already comes from %s of %s (choose another name with --as, or --undo that link)",
				imported, m.Origin, m.Peer)
		}
	}
	return nil
}

// whyRule says why a Service must be linked in the form of the first release, or returns "".
func (o *Link) whyRule(imported types.NamespacedName) string {
	switch old := o.checkKnowPeers(); {
	case old != nil:
		return old.Error()
	case o.FirstPort != 0:
		return "--first-port asks for fixed ports"
	case o.To.site.RuleLinkID(imported) != "":
		return "it is already linked with fixed ports (--undo it, and link it again)"
	}
	return ""
}

func (o *Link) checkKnowPeers() error {
	for _, side := range o.sides() {
		if pod := side.PredatingPeers(); pod != "" {
			return fmt.Errorf("the replica %s in %s runs an older release (upgrade it)", pod, side.Context)
		}
	}
	return nil
}

const noPodNames = "the Service %s is headless, but becomes a plain one whose pods have no names in %s, because %s"

func (o *Link) draftRule(ctx context.Context, plan *linkPlan, share *edit.Share, export cluster.Export, why string) error {
	if export.Headless {
		o.From.note(noPodNames, share.Origin, o.To.Context, why)
	}
	route, err := o.route(ctx, edit.Route{})
	if err != nil {
		return err
	}
	link := &edit.RuleLink{
		Origin: share.Origin, Import: share.Import, Host: share.Target(), Ports: export.Ports, Route: route,
		FirstPort: cmp.Or(o.FirstPort, DefaultFirstPort),
	}
	for _, r := range o.To.Replicas {
		link.BusyPorts = append(link.BusyPorts, r.Ports...)
	}
	plan.rules = append(plan.rules, link)
	return o.pair.WriteRuleLink(link)
}

func (o *Link) draftNamed(ctx context.Context, plan *linkPlan, share *edit.Share, export cluster.Export) error {
	switch unfollowed := o.From.CheckFollows(share.Origin.Namespace); {
	case !export.Headless:
	case o.ClusterIP:
		o.From.note(noPodNames, share.Origin, o.To.Context, "of --cluster-ip")
	case o.Host != "":
		o.From.note(noPodNames, share.Origin, o.To.Context, "of --host")
	case unfollowed != nil:
		o.From.note(noPodNames, share.Origin, o.To.Context, unfollowed.Error())
	default:
		share.Headless = true
	}
	return o.addShare(ctx, plan, share)
}

// addShare drafts the identity before the first share, so that it is also written first.
func (o *Link) addShare(ctx context.Context, plan *linkPlan, share *edit.Share) error {
	if plan.shares == nil {
		route, err := o.route(ctx, o.pair.Route())
		if err == nil {
			err = o.pair.WriteIdentity(route)
		}
		if err != nil {
			return err
		}
	}
	plan.shares = append(plan.shares, share)
	return o.pair.WriteShare(share)
}

func (o *Link) draftSelector(ctx context.Context, namespace string) (plan linkPlan, err error) {
	if old := o.checkKnowPeers(); old != nil {
		return plan, fmt.Errorf("--selector needs this release on both sides, and %w; until then, name the Services", old)
	}
	share := &edit.Share{Selector: o.Selector, SelectedPorts: o.Ports}
	share.Origin, share.Import = o.names(namespace)
	if err := o.addShare(ctx, &plan, share); err != nil {
		return plan, err
	}
	namespace = share.Origin.Namespace
	if err := o.From.CheckFollows(namespace); err != nil {
		o.From.note("the selector shares nothing yet, because %v", err)
		return plan, nil
	}
	drafted := *o.From.Snapshot
	drafted.ConfigMaps = o.From.site.Result()
	unread := drafted.ReadServices(ctx, []string{namespace})
	picked := drafted.Picks(share.GrantName)
	if unread != nil || !picked.Listed {
		o.From.note("cannot tell what the selector picks, because the Services of %s could not be listed", namespace)
		return plan, nil //nolint:nilerr // the list is needed only for warnings
	}
	plan.picked = picked.Open
	o.notePicked(picked, namespace)
	return plan, nil
}

func (o *Link) notePicked(picked cluster.Picked, namespace string) {
	list := func(names []string) string { return strings.Join(names, "."+namespace+" ") + "." + namespace }
	if len(picked.Open)+len(picked.Headless)+len(picked.Closed) == 0 {
		o.From.note("%q picks no Service in %s yet", o.Selector, namespace)
	}
	if picked.Headless != nil {
		o.From.note("a selector does not import headless Services: name them, as in postern link %s", list(picked.Headless))
	}
	if picked.Closed != nil {
		o.From.note("the selector leaves out the Services that lack the ports or a pod selector, or have hand-made endpoints: %s",
			list(picked.Closed))
	}
	if picked.Unready != nil {
		o.From.note("connections fail for now to the Services that have no ready endpoint: %s", list(picked.Unready))
	}
}

// route chooses which site is dialled, and where: by a flag, by what is known, by a public address, or as for an earlier Service.
func (o *Link) route(ctx context.Context, known edit.Route) (edit.Route, error) {
	to := func(side *LinkSide, address string) (edit.Route, error) {
		route, err := edit.RouteTo(side.site, address)
		if err != nil {
			err = fmt.Errorf("the address of the gateway in %s: %w", side.Context, err)
		}
		return route, err
	}
	for _, side := range o.sides() {
		if side.Address == "" {
			continue
		}
		if known.Dialled != nil && known.Dialled != side.site {
			side.note("it has dialled the other site so far, and is dialled from now on, which cuts the link's streams once")
		}
		return to(side, side.Address)
	}
	if known.Address != "" {
		return known, nil
	}
	sides := o.sides()
	if known.Dialled == o.To.site {
		slices.Reverse(sides)
	}
	for _, side := range sides {
		if address := side.Gateway.Address(ctx, side.Replicas); address != "" {
			return to(side, address)
		}
	}
	for _, route := range []edit.Route{o.pair.Route(), o.pair.RuleRoute()} {
		if route.Address != "" {
			return route, nil
		}
	}
	return edit.Route{}, errors.New("neither gateway has a public address (give one a LoadBalancer or a NodePort, " +
		"or give --from-address or --to-address; with both behind NAT, set up a relay as in docs/linking.md)")
}
