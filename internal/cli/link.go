package cli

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
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Link makes Services of one cluster reachable in another.
type Link struct {
	Writing
	From, To LinkSide
	// As names the new Service, and Host is what From dials. Both default to the Service's own name.
	As, Host string
	// Into is the namespace of the new Services, if it is not the gateway's.
	Into     string
	Ports    []string // names or numbers; nil for all
	Selector string
	// ClusterIP imports a headless Service as a plain one.
	ClusterIP bool
	// FirstPort, unless it is 0, asks for a rule with fixed ports.
	FirstPort  uint16
	Undo, Wait bool

	// UpdateKeys makes To trust the keys that From uses, and those in the files.
	UpdateKeys                 bool
	NewHostKeys, NewClientKeys []string

	pair *edit.Pair
}

// A LinkSide is one of the two gateways.
type LinkSide struct {
	Cluster Cluster
	Context string
	// Address, if it is set, is where the other gateway dials this one.
	Address string

	*cluster.Snapshot // Run reads it; nil if the site is gone
	site              *edit.Site
	versions          cluster.Versions
	gone              error
}

func (s *LinkSide) prefix() string { return s.Context + ": " }

// explain says which side an error is about. It returns nil for nil.
func (s *LinkSide) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s%w", s.prefix(), err)
}

// note adds a warning, which is printed once the side is written.
func (s *LinkSide) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.site.Notes, note) {
		s.site.Notes = append(s.site.Notes, note)
	}
}

func (o *Link) sides() []*LinkSide { return []*LinkSide{&o.From, &o.To} }

// serviceName reads NAME, NAME.NAMESPACE, a longer DNS name, or NAMESPACE/NAME.
func serviceName(text, namespace string) types.NamespacedName {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "service/"), "svc/")
	if in, name, found := strings.Cut(text, "/"); found {
		return types.NamespacedName{Namespace: in, Name: name}
	}
	parts := append(strings.Split(text, "."), namespace)
	return types.NamespacedName{Name: parts[0], Namespace: parts[1]}
}

// names returns the Service that an argument stands for, and the one that it becomes. With a selector, the argument is a namespace.
func (o *Link) names(arg string) (origin, imported types.NamespacedName) {
	own := func(side *LinkSide) string {
		if side.Snapshot == nil {
			return ""
		}
		return side.Gateway.Namespace
	}
	arg, _, _ = strings.Cut(arg, ":")
	origin = serviceName(arg, own(&o.From))
	if o.Selector != "" {
		origin = types.NamespacedName{Namespace: strings.ToLower(arg), Name: edit.EveryService}
	}
	return origin, serviceName(cmp.Or(o.As, origin.Name), cmp.Or(strings.ToLower(o.Into), own(&o.To)))
}

// Run links the Services that args name or, with Undo, removes them. With a Selector, args is one namespace.
func (o *Link) Run(ctx context.Context, con Console, args ...string) error {
	switch err := o.checkArguments(args); {
	case err != nil:
		return err
	case o.UpdateKeys:
		return o.updateKeys(ctx, con)
	case o.Undo:
		return o.undo(ctx, con, args)
	}
	return o.share(ctx, con, args)
}

func (o *Link) checkArguments(args []string) error {
	switch {
	case o.UpdateKeys && len(args) > 0:
		return errors.New("--update-keys is for the whole link, and takes no Service")
	case !o.UpdateKeys && len(o.NewHostKeys)+len(o.NewClientKeys) > 0:
		return errors.New("--new-host-key and --new-client-key need --update-keys")
	case o.Selector != "" && (len(args) != 1 || strings.ContainsAny(args[0], "./:")):
		return errors.New("--selector takes one namespace in place of Services, as in: postern link db --selector share=west")
	case len(args) == 0 && !o.Undo && !o.UpdateKeys:
		return errors.New("name the Services to link, or a namespace and --selector (see postern link --help)")
	case len(args) != 1 && o.As+o.Host != "":
		return errors.New("--as and --host are for one Service (--into chooses the namespace for several)")
	case len(args) == 0 && (o.Into != "" || o.Ports != nil):
		return errors.New("--into and --port need Services or --selector")
	case o.Into != "" && serviceName(o.As, "").Namespace != "":
		return errors.New("--as and --into both name a namespace")
	case slices.ContainsFunc(args, func(arg string) bool { return arg == "" || strings.Contains(arg+o.As, "*") }):
		return errors.New("a name can neither be empty nor have a * (for all Services of a namespace, write NAMESPACE --selector '*')")
	}
	return nil
}

// open reads both sides. For an Undo, one of them may be gone.
func (o *Link) open(ctx context.Context) error {
	for _, side := range o.sides() {
		err := side.open(ctx, o.Undo)
		if err != nil && (!o.Undo || ctx.Err() != nil) {
			return side.explain(err)
		} else if err != nil {
			side.Snapshot, side.gone = nil, err
			side.site = &edit.Site{Draft: edit.NewDraft(nil, configmap.Settings{}, time.Now()), Name: side.Context, Gone: true}
		}
	}
	from, to := o.From, o.To
	switch {
	case from.gone != nil && to.gone != nil:
		return errors.Join(from.explain(from.gone), to.explain(to.gone))
	case from.gone != nil || to.gone != nil:
	case from.Gateway.Config.Host == to.Gateway.Config.Host && from.Gateway.Namespace == to.Gateway.Namespace:
		return errors.New("--from and --to are the same gateway")
	}
	o.pair = edit.NewPair(from.site, to.site)
	return nil //nolint:nilerr // an undo goes on with the side that is left
}

func (s *LinkSide) open(ctx context.Context, undo bool) error {
	if s.gone != nil { // an earlier attempt has waited for it already
		return s.gone
	}
	gateway, err := s.Cluster.Connect()
	if err == nil && undo {
		err = gateway.CheckReachable(ctx)
	}
	if err == nil {
		s.Snapshot, err = gateway.Snapshot(ctx)
	}
	if err != nil {
		return err
	}
	id, err := identityOf(gateway, s.Replicas)
	s.site = &edit.Site{Draft: s.Cluster.draft(s.Snapshot), Name: s.Context, Pins: id.Pins, ClientKeys: id.clientLines()}
	s.versions = cluster.Versions{}
	for _, key := range id.HostKeys {
		s.site.HostKeys = append(s.site.HostKeys, key.Fingerprint)
	}
	if undo && (!s.hasNoReplica() || s.site.HasLinks()) { // with neither, it is probably the wrong namespace
		return nil
	}
	return cmp.Or(s.ReplicasErr, err)
}

func (s *LinkSide) hasNoReplica() bool { return s.ReplicasErr == nil && len(s.Replicas) == 0 }

// commit reads both sides, calls draft, and writes the sides that it returns in that order. It starts again if another command has
// written meanwhile.
func (o *Link) commit(ctx context.Context, con Console, draft func() ([]*LinkSide, error)) error {
	const attempts = 8
	for attempt := 1; ; attempt++ {
		if err := o.open(ctx); err != nil {
			return err
		}
		sides, err := draft()
		if err != nil {
			return err
		}
		sides = slices.DeleteFunc(sides, func(side *LinkSide) bool { return side.gone != nil })
		if err := o.writeSides(ctx, con, sides); !cluster.Outdated(err) || attempt == attempts {
			return err
		}
	}
}

func (o *Link) writeSides(ctx context.Context, con Console, sides []*LinkSide) error {
	for i, side := range sides {
		if o.DryRun {
			break
		}
		err := o.write(ctx, con, side.Gateway, side.site.Draft, side.versions, side.prefix())
		if err != nil && i > 0 && !o.Undo {
			err = fmt.Errorf("%w\nthe part in %s is written: repeat the command to finish, or add --undo", err, sides[0].Context)
		}
		if err != nil {
			return side.explain(err)
		}
	}
	var skipped error
	for _, side := range sides {
		o.previewed = o.previewClaim(ctx, con, side.Gateway)
		skipped = errors.Join(skipped, side.explain(o.report(con, side.site.Draft, side.prefix(), nil)))
	}
	return skipped
}

// awaitEnforced waits until the replicas of the sides have enforced this command's writes, and those of earlier ones.
func awaitEnforced(ctx context.Context, deadline time.Time, sides ...*LinkSide) error {
	for _, side := range sides {
		if side.gone != nil || side.hasNoReplica() {
			continue
		}
		kinds := []configmap.Kind{configmap.Authorized, configmap.Allows, configmap.Rules, configmap.Service, configmap.Peer}
		if side.PredatingPeers() != "" {
			kinds = kinds[:len(kinds)-1]
			delete(side.versions, configmap.Peer)
		}
		if _, err := side.Gateway.Wait(ctx, side.versions, time.Until(deadline), kinds...); err != nil {
			return fmt.Errorf("the change is written, but in %w", side.explain(err))
		}
	}
	return nil
}
