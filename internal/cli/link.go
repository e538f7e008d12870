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

// A Link makes a Service of one cluster reachable in another.
type Link struct {
	Writing
	From, To LinkSide
	// As names the new Service, and Host is what From dials. Both default to the Service's own name.
	As, Host   string
	Ports      []string // names or numbers; nil for all
	FirstPort  uint16
	Undo, Wait bool
}

// A LinkSide is one of the two gateways.
type LinkSide struct {
	Cluster Cluster
	Context string
	// Address, if it is set, is where the other gateway dials this one.
	Address string

	*cluster.Snapshot // Run reads it
	identity          publicIdentity
	draft             *edit.Draft
	versions          cluster.Versions
}

func (s *LinkSide) prefix() string { return s.Context + ": " }

// serviceName reads NAME, NAME.NAMESPACE, a longer DNS name, or NAMESPACE/NAME.
func serviceName(text, namespace string) types.NamespacedName {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "service/"), "svc/")
	if in, name, found := strings.Cut(text, "/"); found {
		return types.NamespacedName{Namespace: in, Name: name}
	}
	parts := append(strings.Split(text, "."), namespace)
	return types.NamespacedName{Name: parts[0], Namespace: parts[1]}
}

// Run links the Service that text names or, with Undo, removes its link.
func (o *Link) Run(ctx context.Context, con Console, text string) error {
	sides := []*LinkSide{&o.From, &o.To}
	for _, side := range sides {
		if err := o.open(ctx, side); err != nil {
			return fmt.Errorf("%s%w", side.prefix(), err)
		}
	}
	if o.From.Gateway.Config.Host == o.To.Gateway.Config.Host && o.From.Gateway.Namespace == o.To.Gateway.Namespace {
		return errors.New("--from and --to are the same gateway")
	}
	text, port, hasPort := strings.Cut(text, ":")
	if hasPort {
		o.Ports = append(o.Ports, port)
	}
	service := serviceName(text, o.From.Gateway.Namespace)
	link := &edit.Link{Origin: service, Import: serviceName(cmp.Or(o.As, service.Name), o.To.Gateway.Namespace), FirstPort: o.FirstPort}

	if o.Undo {
		id := o.To.draft.LinkID(link.Import)
		if id == "" { // it still waits, because an earlier --undo may not be enforced yet
			say(con.Err, "nothing to change: no link imports %s into %s", link.Import, o.To.Context)
		} else {
			o.From.draft.NoteIfLinkMissing(id)
		}
		o.From.draft.Unlink(id)
		o.To.draft.Unlink(id) // last, because the ID is looked up there
	} else if err := o.draft(ctx, con, link); err != nil {
		return err
	} else {
		slices.Reverse(sides) // so that --undo finds whatever was written
	}
	for _, side := range sides {
		var err error
		o.previewed = o.previewClaim(ctx, con, side.Gateway)
		if !o.DryRun {
			err = o.write(ctx, con, side.Gateway, side.draft, side.versions, side.prefix())
		}
		if err := o.report(con, side.draft, side.prefix(), err); err != nil {
			if side == &o.From && !o.Undo {
				err = fmt.Errorf("%w\nthe part in %s is written: repeat the command to finish, or add --undo", err, o.To.Context)
			}
			return fmt.Errorf("%s%w", side.prefix(), err)
		}
	}
	if o.DryRun || !o.Wait {
		return nil
	}
	return o.awaitLink(ctx, con, link)
}

func (o *Link) open(ctx context.Context, side *LinkSide) (err error) {
	if side.Snapshot, err = side.Cluster.snapshot(ctx); err != nil {
		return err
	}
	side.draft, side.versions = side.Cluster.draft(side.Snapshot), cluster.Versions{}
	if o.Undo {
		return nil
	}
	side.identity, err = identityOf(side.Gateway, side.Replicas)
	return cmp.Or(side.ReplicasErr, err)
}

func (o *Link) draft(ctx context.Context, con Console, link *edit.Link) (err error) {
	if link.Ports, err = o.From.Gateway.ServicePorts(ctx, link.Origin, o.Ports, con.warn); err != nil {
		return fmt.Errorf("%s%w", o.From.prefix(), err)
	}
	if o.From.Address+o.To.Address == "" {
		o.From.Address = o.From.Gateway.Address(ctx, o.From.Replicas)
		if o.From.Address == "" {
			o.To.Address = o.To.Gateway.Address(ctx, o.To.Replicas)
		}
	}
	link.ExporterDials = o.From.Address == ""
	dialler, dialled := &o.To, &o.From
	if link.ExporterDials {
		dialler, dialled = dialled, dialler
	}
	if dialled.Address == "" {
		return errors.New("neither gateway has a public address (give one a LoadBalancer or a NodePort, " +
			"or give --from-address or --to-address; with both behind NAT, set up a relay as in docs/linking.md)")
	}
	if err := link.SetAddress(dialled.Address); err != nil {
		return fmt.Errorf("the address of the gateway in %s: %w", dialled.Context, err)
	}
	link.Host = cmp.Or(o.Host, link.Origin.Name+"."+link.Origin.Namespace+".svc")
	link.Pins = dialled.identity.Pins
	link.DiallerName, link.DiallerKeys, link.ImporterKey = dialler.Context, dialler.identity.clientLines(), o.To.identity.Pins[0]
	for _, r := range o.To.Replicas {
		link.BusyPorts = append(link.BusyPorts, r.Ports...)
	}
	// Without permission to get the Service, the gateway will report a conflict later.
	if owner, _ := o.To.Gateway.OwnerOf(ctx, link.Import); owner == cluster.SomeoneElse {
		return fmt.Errorf("%sthe Service %s exists and is not the gateway's (choose another name with --as)", o.To.prefix(), link.Import)
	}
	return edit.WriteLink(o.From.draft, o.To.draft, link)
}

func (o *Link) awaitLink(ctx context.Context, con Console, link *edit.Link) error {
	deadline := time.Now().Add(o.Timeout)
	for _, side := range []*LinkSide{&o.From, &o.To} {
		kinds := []configmap.Kind{configmap.Authorized, configmap.Allows, configmap.Rules, configmap.Service}
		if _, err := side.Gateway.Wait(ctx, side.versions, time.Until(deadline), kinds...); err != nil {
			return fmt.Errorf("the change is written, but in %s%w", side.prefix(), err)
		}
	}
	if o.Undo {
		return cluster.Poll(ctx, deadline, func() error { return o.checkGone(ctx, link) })
	}
	if err := cluster.Poll(ctx, deadline, func() error { return o.checkWorks(ctx, link) }); err != nil {
		return fmt.Errorf("the link is written, but does not work yet (--undo removes it): %w", err)
	}
	for _, port := range link.Ports {
		say(o.progress(con), "%s.%s.svc:%d in %s now leads to %s:%[3]d in %[6]s",
			link.Import.Name, link.Import.Namespace, port.Port, o.To.Context, link.Host, o.From.Context)
	}
	return nil
}

func (o *Link) checkWorks(ctx context.Context, link *edit.Link) error {
	for _, side := range []*LinkSide{&o.From, &o.To} {
		current, err := side.Gateway.Snapshot(ctx)
		if err == nil {
			err = cmp.Or(current.ReplicasErr, current.CheckLink(link.Login, link.Address), current.CheckEnforced(side.draft.Result()))
		}
		if err != nil {
			return fmt.Errorf("%s%w", side.prefix(), err)
		}
	}
	owner, err := o.To.Gateway.OwnerOf(ctx, link.Import)
	if err == nil && owner != cluster.ThisGateway {
		err = fmt.Errorf("the gateway has not created the Service %s", link.Import)
	}
	return err
}

// checkGone accepts that the Service remains if a ConfigMap outside the link imports it.
func (o *Link) checkGone(ctx context.Context, link *edit.Link) error {
	owner, err := o.To.Gateway.OwnerOf(ctx, link.Import)
	if err == nil && owner == cluster.ThisGateway && !o.To.draft.Imports(link.Import) {
		err = fmt.Errorf("the gateway has not deleted the Service %s", link.Import)
	}
	if err != nil {
		return fmt.Errorf("the link is undone, but in %s%w", o.To.prefix(), err)
	}
	return nil
}
