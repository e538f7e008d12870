package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/cli/lint"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/internal/printable"
)

// A ConfigMapStatus is the status of one ConfigMap.
type ConfigMapStatus struct {
	Name       string             `json:"name"`
	Kind       configmap.Kind     `json:"kind"`
	Conditions []metav1.Condition `json:"conditions"` // Accepted, then Enforced
	Warnings   []string           `json:"warnings,omitempty"`
}

// Status derives each ConfigMap's conditions from the catalog, which parses it as the gateway does, and from the replicas' reports.
// Call ReadImports first if an import may name a peer.
func (s *Snapshot) Status(now time.Time) []ConfigMapStatus {
	settings := s.Settings
	if s.ScopeAssumed { // no namespace is known not to be followed
		settings.Services.Required = []string{service.AnyNamespace}
	}
	c := catalog.FromConfigMaps(s.ConfigMaps, settings)
	across, conflicts := map[string][]configmap.Problem{}, lint.PortConflicts(c)
	losers := s.portLosers(c, conflicts)
	for _, problem := range lint.Across(c, now) {
		if slices.ContainsFunc(conflicts, func(conflict lint.PortConflict) bool { return conflict.Problem() == problem }) {
			continue // it is in the loser's Enforced condition
		}
		problem.Warning = true // the gateway still runs it
		across[problem.ConfigMap] = append(across[problem.ConfigMap], problem)
	}
	all, fromPeers := []ConfigMapStatus{}, s.peerImports(c)
	for _, cm := range s.ConfigMaps {
		item := c.Item(cm.Name)
		if item.Name == "" && extensionConditions(cm) != nil { // it is empty, but its extension says why
			item = catalog.Item{Name: cm.Name, Kind: configmap.Facts}
		} else if item.Name == "" {
			continue
		}
		status := ConfigMapStatus{Name: item.Name, Kind: item.Kind}
		for _, problem := range slices.Concat(item.Problems, across[item.Name]) {
			if problem.Warning {
				problem.Warning = false // Warnings needs no "warning:" prefix
				status.Warnings = append(status.Warnings, problem.Detail())
			}
		}
		accepted := s.accepted(item, cm.ResourceVersion)
		enforced := s.enforced(item, cm.ResourceVersion)
		var warnings []string
		switch {
		case losers[item.Name] != "":
			enforced = condition(metav1.ConditionFalse, "PortConflict", losers[item.Name])
		case enforced.Status != metav1.ConditionTrue:
		case item.Import != nil:
			enforced = s.importCondition(item.Import)
		case item.FromPeer != nil:
			enforced, warnings = fromPeers.condition(item.FromPeer)
		case item.Peer != nil:
			enforced, warnings = s.dialled(c, item.Peer.User)
		}
		status.Warnings = append(status.Warnings, warnings...)
		adjustForFacts(cm, item, now, &accepted, &enforced)
		if accepted.Status != metav1.ConditionTrue {
			enforced = condition(metav1.ConditionFalse, "NotAccepted", "")
		}
		accepted.Type, enforced.Type = configmap.Accepted, configmap.Enforced
		accepted.LastTransitionTime = cm.CreationTimestamp
		for _, write := range cm.ManagedFields {
			if write.Time != nil && write.Time.After(accepted.LastTransitionTime.Time) {
				accepted.LastTransitionTime = *write.Time
			}
		}
		enforced.LastTransitionTime = accepted.LastTransitionTime // only the time of the last edit is known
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

// accepted also uses the replicas' reports, because they may run another release.
func (s *Snapshot) accepted(item catalog.Item, version string) metav1.Condition {
	cause := firstError(item.Problems, item.Name)
	for _, r := range s.Replicas {
		if r.Enforces(item.Kind, version) && !r.cannotRead(item) {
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
		return condition(metav1.ConditionFalse, "NoReplica", noReplica)
	}
	result := condition(metav1.ConditionTrue, "Enforced", "")
	for _, r := range s.Replicas {
		pod := printable.String(r.Pod)
		failures := r.Failures
		if item.FromPeer != nil { // those of single Services are judged with the Services
			failures = slices.DeleteFunc(slices.Clone(failures), isAboutOneService)
		}
		switch failure := firstError(failures, item.Name); {
		case !r.Working():
			result = condition(metav1.ConditionUnknown, "ReplicaSilent", "replica "+pod+" does not report")
		case r.cannotRead(item):
			return condition(metav1.ConditionFalse, "OldReplica", "replica "+pod+" "+predatesPeers)
		case !r.Enforces(item.Kind, version):
			return condition(metav1.ConditionFalse, "Behind", "replica "+pod+" has not seen this version"+r.brokenWatch(item.Kind))
		case failure != "":
			return condition(metav1.ConditionFalse, "Failing", pod+": "+failure)
		case r.Omitted > 0 && (item.Kind == configmap.Rules || item.Kind == configmap.Service) && len(r.Failures) >= report.MostListed:
			result = condition(metav1.ConditionUnknown, "TooManyFailures", "replica "+pod+" has more failures than its report holds: see its log")
		}
	}
	return result
}

func (r Replica) cannotRead(item catalog.Item) bool {
	return r.predatesPeers() && (item.Peer != nil || item.FromPeer != nil)
}

// brokenWatch returns a remark to append to a sentence, if the replica cannot see the edits of a kind.
func (r Replica) brokenWatch(kind configmap.Kind) string {
	if cause := r.BrokenWatches[kind]; cause != "" {
		return " (its watch is broken: " + printable.String(cause) + ")"
	}
	return ""
}

// dropLostVersions clears the enforced versions that are ahead of the API server. They are from before a restore of etcd, and a
// replica of the first release keeps reporting them. Call it after reading the reports.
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

// importCondition returns the Enforced condition of an import that every replica has read without a failure.
func (s *Snapshot) importCondition(wanted *discovery.Import) metav1.Condition {
	for _, port := range wanted.Ports {
		if !s.serves(port.TargetPort) {
			const hint = "it needs a rule that binds :%[1]d and whose link is up, or a peer that listens there"
			return condition(metav1.ConditionFalse, "NotServed", fmt.Sprintf("no replica serves targetPort %d ("+hint+")", port.TargetPort))
		}
	}
	return s.enforcedIfLed()
}

func (s *Snapshot) serves(port uint16) bool {
	return slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Ports.Has(port) || r.LeavingPorts.Has(port) })
}

func (s *Snapshot) enforcedIfLed() metav1.Condition {
	if !slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Leader }) {
		return condition(metav1.ConditionUnknown, "NoLeader", "no replica leads, and only the leader writes Services")
	}
	return condition(metav1.ConditionTrue, "Enforced", "")
}

// Accepted says whether the ConfigMap's text is valid.
func (c ConfigMapStatus) Accepted() metav1.Condition { return c.Conditions[0] }

// Enforced says whether every replica acts on it.
func (c ConfigMapStatus) Enforced() metav1.Condition { return c.Conditions[1] }

// Cause returns the most important message about the ConfigMap, or "".
func (c ConfigMapStatus) Cause() string {
	cause := cmp.Or(c.Accepted().Message, c.Enforced().Message)
	if cause == "" && c.Warnings != nil {
		return "warning: " + c.Warnings[0]
	}
	return cause
}

// extensionConditions returns the conditions that an extension reports for the policy behind a facts ConfigMap.
func extensionConditions(cm *corev1.ConfigMap) (conditions []metav1.Condition) {
	if (configmap.Document{Name: cm.Name}).IsFacts() {
		_ = json.Unmarshal([]byte(cm.Annotations[configmap.ConditionsAnnotation]), &conditions) // a malformed annotation counts as none
	}
	return conditions
}

// adjustForFacts sets conditions to False if the facts are stale or their extension reports a failure.
func adjustForFacts(cm *corev1.ConfigMap, item catalog.Item, now time.Time, accepted, enforced *metav1.Condition) {
	if item.Fact != nil && !now.Before(item.Fact.ValidUntil) {
		*enforced = condition(metav1.ConditionFalse, "Stale", "the facts went stale at "+item.Fact.ValidUntil.Format(time.RFC3339))
	}
	for kind, ours := range map[string]*metav1.Condition{configmap.Accepted: accepted, configmap.Enforced: enforced} {
		theirs := meta.FindStatusCondition(extensionConditions(cm), kind)
		if theirs == nil || theirs.Status == metav1.ConditionTrue {
			continue
		}
		message := "the extension says: " + printable.String(theirs.Message)
		if ours.Reason == "Stale" {
			ours.Message += "; " + message
		} else {
			*ours = condition(metav1.ConditionFalse, printable.String(theirs.Reason), message)
		}
	}
}
