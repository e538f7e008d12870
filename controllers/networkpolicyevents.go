package controllers

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/printable"
)

// reportErrors logs each new error, and records it as an Event on its Service or Namespace.
func (c *NetworkPolicyController) reportErrors(ctx context.Context, errs map[types.NamespacedName]error, view policyView) {
	events := apply.EventsByName{}
	for name, err := range errs {
		event := apply.Event{
			Kind: "Service", Type: corev1.EventTypeWarning, Reason: "NetworkPolicyNotUpdated", Message: printable.String(err.Error()),
		}
		if service := view.services.Objects[name]; service != nil {
			event.UID = service.UID
		} else if namespace := view.namespaces.Objects[name]; namespace != nil {
			event.Kind, event.UID = "Namespace", namespace.UID
		}
		if event != c.logged[name] {
			c.conf.Logger.Error(nil, event.Message, strings.ToLower(event.Kind), strings.TrimPrefix(name.String(), "/"))
		}
		events[name] = event
	}
	c.logged = events
	c.events.Record(ctx, func(apply.EventsByName) apply.EventsByName { return events })
}

func (c *NetworkPolicyController) find(_ context.Context, name types.NamespacedName, _ apply.Event) (metav1.Object, error) {
	if service := c.services.View().Objects[name]; service != nil {
		return service, nil
	}
	if namespace := c.namespaces.View().Objects[name]; namespace != nil {
		return namespace, nil
	}
	return nil, nil
}
