package controllers

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/informer"
	"github.com/postern-dev/postern/internal/publish"
)

type toldFault struct {
	about    types.UID
	message  string
	recorded bool // as an Event
}

// tell logs each new fault, and records it as an Event on its Service or Namespace.
func (c *NetworkPolicyController) tell(ctx context.Context, faults map[types.NamespacedName]error, view policyView) {
	before, jobs := c.told, map[types.NamespacedName]publish.Job{}
	c.told = map[types.NamespacedName]*toldFault{}
	for name, fault := range faults {
		event := publish.Event{Kind: "Service", Type: corev1.EventTypeWarning, Reason: "NetworkPolicyNotUpdated", Message: config.Printable(fault.Error())}
		told := &toldFault{message: event.Message}
		if service := view.services.Objects[name]; service != nil {
			event.About, told.about = service, service.UID
		} else if namespace := view.namespaces.Objects[name]; namespace != nil {
			event.Kind, event.About, told.about = "Namespace", namespace, namespace.UID
		}
		if last := before[name]; last != nil && last.about == told.about && last.message == told.message {
			told = last
		} else {
			c.conf.Logger.Error(nil, told.message, strings.ToLower(event.Kind), strings.TrimPrefix(name.String(), "/"))
		}
		if c.told[name] = told; !told.recorded && event.About != nil {
			jobs[name] = c.record(event, told)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // so that Events never hold up policies for long
	defer cancel()
	c.eventJobs.Run(ctx, jobs, c.leads)
}

func (c *NetworkPolicyController) record(event publish.Event, told *toldFault) publish.Job {
	return func(ctx context.Context, again bool) error {
		err := event.Record(ctx, c.conf.Clientset)
		if told.recorded = err == nil || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause); told.recorded {
			return nil
		} else if !again {
			c.conf.Logger.Error(err, "cannot record an Event", "about", informer.NameOf(event.About).String())
		}
		return err
	}
}
