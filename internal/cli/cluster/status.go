package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/cli/lint"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/printable"
)

// A ConfigMapStatus is how one ConfigMap is doing.
type ConfigMapStatus struct {
	Name       string             `json:"name"`
	Kind       configmap.Kind     `json:"kind"`
	Conditions []metav1.Condition `json:"conditions"` // Accepted, then Enforced
	Warnings   []string           `json:"warnings,omitempty"`
}

// Status judges each ConfigMap by its text and by the replicas' reports.
func (s *Snapshot) Status(now time.Time) []ConfigMapStatus {
	c := catalog.FromConfigMaps(s.ConfigMaps, s.Settings)
	across := map[string][]configmap.Problem{}
	for _, problem := range lint.Across(c, now) {
		problem.Warning = true // the gateway runs it all the same
		across[problem.ConfigMap] = append(across[problem.ConfigMap], problem)
	}
	all := []ConfigMapStatus{}
	for _, cm := range s.ConfigMaps {
		item := c.Item(cm.Name)
		if item.Name == "" && byExtension(cm) != nil { // empty, but with a reason
			item = catalog.Item{Name: cm.Name, Kind: configmap.Facts}
		} else if item.Name == "" {
			continue
		}
		status := ConfigMapStatus{Name: item.Name, Kind: item.Kind}
		for _, problem := range slices.Concat(item.Problems, across[item.Name]) {
			if problem.Warning {
				problem.Warning = false // the field says so
				status.Warnings = append(status.Warnings, problem.Detail())
			}
		}
		accepted := s.accepted(item, cm.ResourceVersion)
		enforced := s.enforced(item, cm.ResourceVersion)
		if withFacts(cm, item, now, &accepted, &enforced); accepted.Status != metav1.ConditionTrue {
			enforced = condition(metav1.ConditionFalse, "NotAccepted", "")
		}
		accepted.Type, enforced.Type = configmap.Accepted, configmap.Enforced
		accepted.LastTransitionTime = cm.CreationTimestamp
		for _, write := range cm.ManagedFields {
			if write.Time != nil && write.Time.After(accepted.LastTransitionTime.Time) {
				accepted.LastTransitionTime = *write.Time
			}
		}
		enforced.LastTransitionTime = accepted.LastTransitionTime // the last edit: nothing records more
		status.Conditions = []metav1.Condition{accepted, enforced}
		all = append(all, status)
	}
	return all
}

func condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Status: status, Reason: reason, Message: message}
}

func firstError(problems []configmap.Problem, configMap string) string {
	for _, problem := range problems {
		if problem.ConfigMap == configMap && !problem.Warning {
			return problem.Detail()
		}
	}
	return ""
}

// accepted also asks the replicas, which may be of another release.
func (s *Snapshot) accepted(item catalog.Item, version string) metav1.Condition {
	cause := firstError(item.Problems, item.Name)
	for _, r := range s.Replicas {
		if r.Enforces(item.Kind, version) {
			cause = cmp.Or(cause, firstError(r.Problems, item.Name))
		}
	}
	if cause != "" {
		return condition(metav1.ConditionFalse, "Invalid", cause)
	}
	return condition(metav1.ConditionTrue, "Valid", "")
}

func (s *Snapshot) enforced(item catalog.Item, version string) metav1.Condition {
	if len(s.Replicas) == 0 {
		return condition(metav1.ConditionFalse, "NoReplica", ErrNoReplica.Error())
	}
	result := condition(metav1.ConditionTrue, "Enforced", "")
	for _, r := range s.Replicas {
		switch failure := firstError(r.Failures, item.Name); {
		case r.Trouble != "":
			result = condition(metav1.ConditionUnknown, "ReplicaSilent", "replica "+printable.String(r.Pod)+" does not report")
		case !r.Enforces(item.Kind, version):
			return condition(metav1.ConditionFalse, "Behind", "replica "+printable.String(r.Pod)+" has not seen this version"+r.brokenWatch(item.Kind))
		case failure != "":
			return condition(metav1.ConditionFalse, "Failing", printable.String(r.Pod)+": "+failure)
		case r.Omitted > 0 && (item.Kind == configmap.Rules || item.Kind == configmap.Service) && len(r.Failures) >= report.MostListed:
			result = condition(metav1.ConditionUnknown, "TooManyFailures", "replica "+printable.String(r.Pod)+" has more failures than its report holds: see its log")
		}
	}
	if result.Status == metav1.ConditionTrue && item.Import != nil {
		return s.imported(item.Import)
	}
	return result
}

// brokenWatch returns a remark to append to a sentence, if the replica cannot see the edits of a kind.
func (r Replica) brokenWatch(kind configmap.Kind) string {
	if cause := r.BrokenWatches[kind]; cause != "" {
		return " (its watch is broken: " + printable.String(cause) + ")"
	}
	return ""
}

// dropLostVersions clears the enforced versions that the API server has yet to reach. They are from before a
// restore of etcd, and a replica of the first release goes on reporting them. Call it after reading the reports.
func (g *Installation) dropLostVersions(ctx context.Context, replicas []Replica) {
	list, err := g.Clientset.CoreV1().ConfigMaps(g.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=-", Limit: 1})
	if err != nil {
		return
	}
	for _, r := range replicas {
		maps.DeleteFunc(r.Enforced, func(_ configmap.Kind, version string) bool {
			order, err := resourceversion.CompareResourceVersion(version, list.ResourceVersion)
			return err == nil && order > 0
		})
	}
}

// imported judges an import that every replica has read, and that none has failed at.
func (s *Snapshot) imported(wanted *discovery.Import) metav1.Condition {
	for _, port := range wanted.Ports {
		if !slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Ports.Has(port.TargetPort) || r.LeavingPorts.Has(port.TargetPort) }) {
			return condition(metav1.ConditionFalse, "NotServed",
				fmt.Sprintf("no replica serves targetPort %d (it takes a rule that binds :%[1]d and whose link is up, or a peer that listens there)", port.TargetPort))
		}
	}
	if !slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Leader }) {
		return condition(metav1.ConditionUnknown, "NoLeader", "no replica leads, and only the leader writes Services")
	}
	return condition(metav1.ConditionTrue, "Enforced", "")
}

// Accepted says whether the ConfigMap's text is valid.
func (c ConfigMapStatus) Accepted() metav1.Condition { return c.Conditions[0] }

// Enforced says whether every replica acts on it.
func (c ConfigMapStatus) Enforced() metav1.Condition { return c.Conditions[1] }

// Cause returns the first thing to tell of the ConfigMap, or "".
func (c ConfigMapStatus) Cause() string {
	cause := cmp.Or(c.Accepted().Message, c.Enforced().Message)
	if cause == "" && c.Warnings != nil {
		return "warning: " + c.Warnings[0]
	}
	return cause
}
