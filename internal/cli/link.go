package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/address"
	"github.com/postern-dev/postern/internal/amend"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/remote"
)

type linkFlags struct {
	clusterFlags
	writeFlags
	from, to   linkSide
	as, host   string
	ports      []string
	firstPort  uint16
	undo, wait bool
}

// A linkSide is one of the two gateways.
type linkSide struct {
	context, namespace, address string

	gateway  *remote.Gateway
	snapshot *remote.Snapshot
	identity publicIdentity
	draft    *amend.Draft
	versions remote.Versions
}

func (s *linkSide) prefix() string { return s.context + ": " }

func newLinkCommand() *cobra.Command {
	var f linkFlags
	cmd := &cobra.Command{
		Use:   "link SERVICE[.NAMESPACE] --from CONTEXT --to CONTEXT",
		Short: "Make a Service of one cluster reachable in another",
		Long: `Make SERVICE, of the cluster --from, reachable in the cluster --to. It writes the keys, grants, rules and
import on both sides, picks free ports, pins the host key, and waits until the link is up. It does not
dial the Service. It is safe to repeat.

One gateway dials the other, so one needs a public address: its --public-address, or that of its
LoadBalancer or NodePort. If both have one, --to dials. An address given here settles who is dialled.`,
		Example: `  postern link postgres.db --from east --to west -n postern
  postern link api.shop --from west --to east -n postern --to-address east.example.com:2222
  postern link postgres.db --from east --to west -n postern --undo`,
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, args []string) error { return f.link(cmd, args[0]) },
	}
	flags := cmd.Flags()
	for name, side := range map[string]*linkSide{"from": &f.from, "to": &f.to} {
		flags.StringVar(&side.namespace, name+"-namespace", "", "the `namespace` of the gateway in --"+name+", if it is not -n")
		flags.StringVar(&side.address, name+"-address", "", "the `host:port` at which the other gateway reaches the one in --"+name)
	}
	flags.StringVar(&f.from.context, "from", "", "the kubeconfig `context` of the cluster that has the Service")
	flags.StringVar(&f.to.context, "to", "", "the `context` of the cluster that gets it (default: the current one)")
	flags.StringVar(&f.as, "as", "", "the `NAME[.NAMESPACE]` of the new Service (default: the same name, in the gateway's namespace)")
	flags.StringSliceVar(&f.ports, "port", nil, "link only this `port`, by name or number; repeatable")
	flags.StringVar(&f.host, "host", "", "the `host` that the gateway in --from dials (default: SERVICE.NAMESPACE.svc)")
	flags.Uint16Var(&f.firstPort, "first-port", 10001, "the lowest `port` that the gateway in --to may be given for the link")
	flags.BoolVar(&f.undo, "undo", false, "delete what link wrote, on both sides")
	flags.BoolVar(&f.wait, "wait", true, "return only when the link is up, or is gone")
	f.clusterFlags.register(cmd)
	f.writeFlags.register(cmd)
	_ = cmd.MarkFlagRequired("from")
	_ = cmd.RegisterFlagCompletionFunc("from", f.completeContext)
	_ = cmd.RegisterFlagCompletionFunc("to", f.completeContext)
	cmd.MarkFlagsMutuallyExclusive("from-address", "to-address")
	return cmd
}

// serviceName reads NAME, NAME.NAMESPACE, a longer DNS name, or NAMESPACE/NAME.
func serviceName(text, namespace string) types.NamespacedName {
	text = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(text), "service/"), "svc/")
	if in, name, found := strings.Cut(text, "/"); found {
		return types.NamespacedName{Namespace: in, Name: name}
	}
	parts := append(strings.Split(text, "."), namespace)
	return types.NamespacedName{Name: parts[0], Namespace: parts[1]}
}

func (f *linkFlags) link(cmd *cobra.Command, text string) error {
	sides := []*linkSide{&f.from, &f.to}
	for _, side := range sides {
		if err := f.open(cmd, side); err != nil {
			return fmt.Errorf("%s%w", side.prefix(), err)
		}
	}
	if f.from.gateway.Config.Host == f.to.gateway.Config.Host && f.from.gateway.Namespace == f.to.gateway.Namespace {
		return errors.New("--from and --to are the same gateway")
	}
	text, port, hasPort := strings.Cut(text, ":")
	if hasPort {
		f.ports = append(f.ports, port)
	}
	service := serviceName(text, f.from.gateway.Namespace)
	link := &amend.Link{Origin: service, Import: serviceName(cmp.Or(f.as, service.Name), f.to.gateway.Namespace), FirstPort: f.firstPort}

	if f.undo {
		id := f.to.draft.LinkID(link.Import)
		if id == "" { // it waits all the same: an earlier --undo may not have taken hold
			say(cmd.ErrOrStderr(), "nothing to change: no link imports %s into %s", link.Import, f.to.context)
		} else {
			f.from.draft.ExpectShare(id)
		}
		f.from.draft.Unlink(id)
		f.to.draft.Unlink(id) // last, as it holds the ID
	} else if err := f.draft(cmd, service, link); err != nil {
		return err
	} else {
		slices.Reverse(sides) // so that --undo finds whatever was written
	}
	for _, side := range sides {
		var err error
		if !f.dryRun {
			err = f.write(cmd, side.gateway, side.draft, side.versions, side.prefix())
		}
		if err := f.tell(cmd, side.draft, side.prefix(), err); err != nil {
			if side == &f.from && !f.undo {
				err = fmt.Errorf("%w\nthe part in %s is written: repeat the command to finish, or add --undo", err, f.to.context)
			}
			return fmt.Errorf("%s%w", side.prefix(), err)
		}
	}
	if bool(f.dryRun) || !f.wait {
		return nil
	}
	return f.awaitLink(cmd, link)
}

func (f *linkFlags) open(cmd *cobra.Command, side *linkSide) (err error) {
	flags := f.clusterFlags
	flags.context, flags.namespace = cmp.Or(side.context, f.context), cmp.Or(side.namespace, f.namespace)
	side.context = flags.contextName()
	if side.gateway, side.snapshot, err = flags.snapshot(cmd.Context()); err != nil {
		return err
	}
	side.draft, side.versions = amend.NewDraft(side.snapshot.ConfigMaps, side.snapshot.Settings, time.Now()), remote.Versions{}
	if f.undo {
		return nil
	}
	side.identity, err = identityOf(side.gateway, side.snapshot.Replicas)
	return cmp.Or(side.snapshot.ReplicasErr, err)
}

func (f *linkFlags) draft(cmd *cobra.Command, service types.NamespacedName, link *amend.Link) (err error) {
	if link.Ports, err = f.from.gateway.ServicePorts(cmd.Context(), service, f.ports, func(note string) { warn(cmd, "%s", note) }); err != nil {
		return fmt.Errorf("%s%w", f.from.prefix(), err)
	}
	if f.from.address+f.to.address == "" {
		if f.from.address = f.from.gateway.Address(cmd.Context(), f.from.snapshot.Replicas); f.from.address == "" {
			f.to.address = f.to.gateway.Address(cmd.Context(), f.to.snapshot.Replicas)
		}
	}
	link.ExporterDials = f.from.address == ""
	dialler, dialled := f.roles(link)
	if dialled.address == "" {
		return errors.New("neither gateway has a public address (give one a LoadBalancer or a NodePort, or give --from-address or --to-address; " +
			"with both behind NAT, set up a relay as in docs/linking.md)")
	}
	if at, err := address.Parse(dialled.address); err != nil || at.Host == "" {
		return fmt.Errorf("the address %q of the gateway in %s is not HOST:PORT", dialled.address, dialled.context)
	}
	link.Host = cmp.Or(f.host, service.Name+"."+service.Namespace+".svc")
	link.Address, link.Pins = dialled.address, dialled.identity.Pins
	link.DialerName, link.DialerKeys, link.ImporterKey = dialler.context, dialler.identity.clientLines(), f.to.identity.Pins[0]
	for _, r := range f.to.snapshot.Replicas {
		link.BusyPorts = append(link.BusyPorts, r.Ports...)
	}
	// If it may not look, the gateway will tell of a clash.
	if owner, _ := f.to.gateway.OwnerOf(cmd.Context(), link.Import); owner == remote.SomeoneElse {
		return fmt.Errorf("%sthe Service %s exists and is not the gateway's (choose another name with --as)", f.to.prefix(), link.Import)
	}
	return amend.WriteLink(f.from.draft, f.to.draft, link)
}

func (f *linkFlags) awaitLink(cmd *cobra.Command, link *amend.Link) error {
	ctx, deadline := cmd.Context(), time.Now().Add(f.timeout)
	for _, side := range []*linkSide{&f.from, &f.to} {
		err := side.gateway.Mark(ctx, side.versions, config.Authorized, config.Allows, config.Rules, config.Service)
		if err == nil {
			_, err = side.gateway.Wait(ctx, side.versions, time.Until(deadline))
		}
		if err != nil {
			return fmt.Errorf("the change is written, but in %s%w", side.prefix(), err)
		}
	}
	if f.undo {
		return remote.Poll(ctx, deadline, func() error { return f.checkGone(ctx, link) })
	}
	if err := remote.Poll(ctx, deadline, func() error { return f.checkWorks(ctx, link) }); err != nil {
		return fmt.Errorf("the link is written, but does not work yet (--undo removes it): %w", err)
	}
	for _, port := range link.Ports {
		if f.output == "" {
			say(cmd.OutOrStdout(), "%s.%s.svc:%d in %s now leads to %s:%[3]d in %[6]s", link.Import.Name, link.Import.Namespace, port.Port, f.to.context, link.Host, f.from.context)
		}
	}
	return nil
}

func (f *linkFlags) checkWorks(ctx context.Context, link *amend.Link) error {
	dialler, _ := f.roles(link)
	if err := dialler.gateway.Reaches(ctx, link.Login, link.Address); err != nil {
		return fmt.Errorf("%s%w", dialler.prefix(), err)
	}
	for _, side := range []*linkSide{&f.from, &f.to} {
		if err := side.gateway.Runs(ctx, side.draft.Result()); err != nil {
			return fmt.Errorf("%s%w", side.prefix(), err)
		}
	}
	owner, err := f.to.gateway.OwnerOf(ctx, link.Import)
	if err == nil && owner != remote.ThisGateway {
		err = fmt.Errorf("the gateway has not made the Service %s", link.Import)
	}
	return err
}

// checkGone leaves be a Service that a ConfigMap of someone's own imports.
func (f *linkFlags) checkGone(ctx context.Context, link *amend.Link) error {
	owner, err := f.to.gateway.OwnerOf(ctx, link.Import)
	if err == nil && owner == remote.ThisGateway && !f.to.draft.Imports(link.Import) {
		err = fmt.Errorf("the gateway has not deleted the Service %s", link.Import)
	}
	if err != nil {
		return fmt.Errorf("the link is undone, but in %s%w", f.to.prefix(), err)
	}
	return nil
}

func (f *linkFlags) roles(link *amend.Link) (dialler, dialled *linkSide) {
	if link.ExporterDials {
		return &f.from, &f.to
	}
	return &f.to, &f.from
}
