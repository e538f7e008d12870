package cluster

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/printable"
)

// byExtension returns what an extension says of the policy behind a facts ConfigMap.
func byExtension(cm *corev1.ConfigMap) (conditions []metav1.Condition) {
	if (configmap.Document{Name: cm.Name}).IsFacts() {
		_ = json.Unmarshal([]byte(cm.Annotations[configmap.ConditionsAnnotation]), &conditions) // then it says nothing
	}
	return conditions
}

// withFacts lowers the conditions of facts that are stale, or whose extension is in trouble.
func withFacts(cm *corev1.ConfigMap, item catalog.Item, now time.Time, accepted, enforced *metav1.Condition) {
	if item.Fact != nil && !now.Before(item.Fact.ValidUntil) {
		*enforced = condition(metav1.ConditionFalse, "Stale", "the facts went stale at "+item.Fact.ValidUntil.Format(time.RFC3339))
	}
	for kind, ours := range map[string]*metav1.Condition{configmap.Accepted: accepted, configmap.Enforced: enforced} {
		theirs := meta.FindStatusCondition(byExtension(cm), kind)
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
