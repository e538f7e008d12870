package cli

// This file waits until what postern link has written works, and otherwise finds the first place where the path stops.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/printable"
)

// A linkResult is what works, and the reasons why some Services of a selector are not imported.
type linkResult struct {
	mirrors  []imports.Mirror
	warnings []string
}

func (o *Link) awaitWorking(ctx context.Context, con Console, deadline time.Time, plan linkPlan) error {
	var result linkResult
	err := cluster.Poll(ctx, deadline, func() (err error) {
		result, err = o.checkWorks(ctx, plan)
		return err
	})
	if err != nil {
		return fmt.Errorf("the link is written, but does not work yet (--undo removes it): %w", err)
	}
	for _, warning := range result.warnings {
		con.warn("%s%s", o.To.prefix(), warning)
	}
	leads := func(pod string, imported types.NamespacedName, host string, port uint16) {
		say(o.progress(con), "%s%s.%s.svc:%d in %s now leads to %[1]s%[6]s:%[4]d in %[7]s",
			pod, imported.Name, imported.Namespace, port, o.To.Context, host, o.From.Context)
	}
	for _, link := range plan.rules {
		for _, port := range link.Ports {
			leads("", link.Import, link.Host, port.Port)
		}
	}
	for _, m := range result.mirrors {
		for _, port := range m.Ports {
			leads("", m.Service, m.Host, port.Number)
			for _, member := range m.Members {
				if member.Pod.Name != "" && member.Pod.Ready {
					leads(member.Pod.Name+".", m.Service, m.Host, port.Number)
				}
			}
		}
	}
	if o.Selector != "" && o.From.CheckFollows(plan.shares[0].Origin.Namespace) == nil {
		say(o.progress(con), "the namespace %s in %s follows the Services that %q picks in %s of %s",
			plan.shares[0].Import.Namespace, o.To.Context, o.Selector, plan.shares[0].Origin.Namespace, o.From.Context)
	}
	return nil
}

func (o *Link) checkWorks(ctx context.Context, plan linkPlan) (result linkResult, err error) {
	var now [2]*cluster.Snapshot
	for i, side := range o.sides() {
		if now[i], err = side.checkWritten(ctx, plan); err != nil {
			return result, side.explain(err)
		}
	}
	exporter, importer := now[0], now[1]
	if err := o.checkGranted(exporter, plan.shares); err != nil {
		return result, o.From.explain(err)
	}
	var plain []types.NamespacedName
	for _, link := range plan.rules {
		if owner, err := importer.Gateway.OwnerOf(ctx, link.Import); err != nil {
			return result, o.To.explain(err)
		} else if owner != cluster.ThisGateway {
			return result, o.To.explain(fmt.Errorf("the gateway has not created the Service %s", link.Import))
		}
		plain = append(plain, link.Import)
	}
	if result, err = o.checkImported(ctx, importer, plan); err != nil {
		return result, o.To.explain(err)
	}
	for _, m := range result.mirrors {
		for _, forwarder := range m.Forwarders() {
			if !m.Headless || forwarder.Pod.Ready {
				plain = append(plain, m.Service, forwarder.Service)
			}
		}
	}
	var namespaces []string
	for _, name := range plain {
		namespaces = append(namespaces, name.Namespace)
	}
	importer.Settings.Services.Required = nil // only the imports matter here
	return result, o.To.explain(cmp.Or(importer.ReadServices(ctx, namespaces), importer.CheckEndpoints(plain)))
}

// checkWritten reads the side again, and checks its links and what was drafted for it, except the imports from the peer.
func (s *LinkSide) checkWritten(ctx context.Context, plan linkPlan) (*cluster.Snapshot, error) {
	now, err := s.Gateway.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	err = now.ReplicasErr
	for _, link := range plan.rules {
		err = cmp.Or(err, now.CheckLink(link.Login, link.Route.Address))
	}
	drafted := slices.DeleteFunc(s.site.Result(), func(cm *corev1.ConfigMap) bool { return cm.Data[imports.PeerKey] != "" })
	if unenforced := now.CheckEnforced(drafted); err == nil && unenforced != nil {
		err = unenforced
		isPeer := func(cm *corev1.ConfigMap) bool {
			return cm.Labels[now.Settings.LabelKey] == string(configmap.Peer) && strings.HasPrefix(unenforced.Error(), cm.Name+": ")
		}
		if slices.ContainsFunc(drafted, isPeer) {
			err = fmt.Errorf("the link is down: %w", unenforced)
		}
	}
	return now, err
}

func (o *Link) checkGranted(exporter *cluster.Snapshot, shares []*edit.Share) (err error) {
	c := exporter.Catalog()
	for _, share := range shares {
		for _, port := range share.Ports {
			err = cmp.Or(err, cluster.CheckGranted(c, o.To.site.User, share.Target(), port.Port))
		}
	}
	return err
}

func (o *Link) checkImported(ctx context.Context, importer *cluster.Snapshot, plan linkPlan) (result linkResult, err error) {
	if plan.shares == nil {
		return result, nil
	}
	importer.ReadImports(ctx)
	states, mirrors := importer.ImportsFrom(o.From.site.User), map[string]imports.Mirror{}
	for _, m := range importer.Mirrors() {
		mirrors[m.Service.String()] = m
	}
	for _, share := range plan.shares {
		names := []string{share.Origin.Name}
		if share.Selector != "" {
			names = plan.picked
		}
		for _, name := range names {
			origin := share.Origin.Namespace + "/" + name
			state := stateOfShare(states, share, name)
			switch cause := printable.String(origin + " is not imported: " + state.Cause); {
			case state.State == cluster.Served:
				result.mirrors = append(result.mirrors, mirrors[state.Service])
				err = cmp.Or(err, checkPorts(share, mirrors[state.Service]))
			case state.State == cluster.NameTaken && share.Selector != "":
				result.warnings = append(result.warnings, cause)
			default:
				return result, errors.New(cause)
			}
		}
	}
	return result, err
}

// stateOfShare also accepts another import that gives the Service the same name, as a second selector in one namespace does.
func stateOfShare(states []cluster.SharedService, share *edit.Share, name string) cluster.SharedService {
	origin, imported := share.Origin.Namespace+"/"+name, strings.Replace(share.Import.String(), edit.EveryService, name, 1)
	state := cluster.SharedService{State: cluster.NotOffered, Cause: "it is not offered (postern status at the site that has it says why)"}
	for _, s := range states {
		if s.Origin == origin && s.Service == imported {
			return s
		} else if s.ConfigMap == share.ImportName && (s.Origin == origin || s.Origin == share.Origin.String()) {
			state = s
		}
	}
	return state
}

// checkPorts keeps the wait from ending on the offer from before a port was added.
func checkPorts(share *edit.Share, m imports.Mirror) error {
	for _, port := range share.Ports {
		if _, found := service.PortNumbered(m.Ports, port.Port); !found {
			return fmt.Errorf("port %d of %s is not offered (postern status at the site that has it says why)", port.Port, share.Origin)
		}
	}
	return nil
}
