package cluster

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestTheReasonsOfAConfigMapsConditions(t *testing.T) {
	now := time.Now()
	grant := labelled("a", configmap.Allows, map[string]string{"allows": "alice: {dial: [db:1]}"})
	invalid := labelled("a", configmap.Allows, map[string]string{"allows": "alice: {dial: [db]}"})
	imported := labelled("a", configmap.Service, map[string]string{"import_service_name": "db", "ports": "[{port: 1, targetPort: 10001}]"})
	stale := labelled("facts-a", configmap.Facts, map[string]string{"facts": "{}", "valid_until": now.Add(-time.Hour).Format(time.RFC3339)})
	refused := labelled("facts-a", configmap.Facts, nil)
	refused.Annotations = map[string]string{configmap.ConditionsAnnotation: `[{"type": "Accepted", "status": "False", "reason": "BadURL"}]`}
	problem := []configmap.Problem{{ConfigMap: "a", Cause: "no"}}
	unchanged := func(*Replica) {}

	for name, c := range map[string]struct {
		cm     *corev1.ConfigMap
		change func(*Replica)
		want   string
	}{
		"enforced":                 {grant, unchanged, "Valid Enforced"},
		"invalid":                  {invalid, unchanged, "Invalid NotAccepted"},
		"invalid for a replica":    {grant, func(r *Replica) { r.Problems = problem }, "Invalid NotAccepted"},
		"an older one was invalid": {grant, func(r *Replica) { r.Problems, r.Enforced = problem, enforcing("", "4").Enforced }, "Valid Behind"},
		"silent":                   {grant, func(r *Replica) { r.Error = "expired" }, "Valid ReplicaSilent"},
		"failing":                  {grant, func(r *Replica) { r.Failures = problem }, "Valid Failing"},
		"import with no port":      {imported, unchanged, "Valid NotServed"},
		"import with no leader":    {imported, func(r *Replica) { r.Ports = report.Ports{10001} }, "Valid NoLeader"},
		"import":                   {imported, func(r *Replica) { r.Ports, r.Leader = report.Ports{10001}, true }, "Valid Enforced"},
		"stale facts":              {stale, unchanged, "Valid Stale"},
		"refused by its extension": {refused, unchanged, "BadURL NotAccepted"},
	} {
		s := Snapshot{
			ConfigMaps: []*corev1.ConfigMap{c.cm, {ObjectMeta: named("unlabelled")}},
			Settings:   configmap.Settings{LabelKey: configmap.DefaultLabelKey, Namespace: "gate"},
			Replicas:   []Replica{{Report: enforcing("one", "5")}, {Report: enforcing("two", "5")}},
		}
		c.change(&s.Replicas[0])
		all := s.Status(now)
		if len(all) != 1 || all[0].Accepted().Reason+" "+all[0].Enforced().Reason != c.want {
			t.Errorf("%s: got %+v, want %s", name, all, c.want)
		}
	}
}
