package cluster

import (
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestADeletionRemovesTheLabelFirstAndRecordsThatVersion(t *testing.T) {
	cm := labelled("a", configmap.Allows, nil)
	g, client := installed(cm)
	g.LabelKey = configmap.DefaultLabelKey
	forbid(client, "delete", "configmaps")
	versions := Versions{}
	assertError(t, g.Write(t.Context(), edit.Change{Was: cm}, configmap.Claim{}, versions), "not allowed to delete the ConfigMap a")
	left, err := client.CoreV1().ConfigMaps("gate").Get(t.Context(), "a", metav1.GetOptions{})
	assertError(t, err, "")
	if len(left.Labels) > 0 || versions[configmap.Allows] != left.ResourceVersion {
		t.Errorf("got the labels %v and the versions %v", left.Labels, versions)
	}
}

func TestAConflictDiscardsTheRecordedVersion(t *testing.T) {
	cm := labelled("a", configmap.Allows, nil)
	g, _ := installed(cm)
	g.LabelKey = configmap.DefaultLabelKey
	versions := Versions{configmap.Allows: "4"}
	if err := g.Write(t.Context(), edit.Change{Now: cm}, configmap.Claim{}, versions); !Outdated(err) || len(versions) > 0 {
		t.Errorf("got %v, and the versions %v", err, versions)
	}
}

func TestWaitNamesTheReplicaThatIsBehind(t *testing.T) {
	const timeout = 10 * time.Second
	for name, c := range map[string]struct {
		version  string
		age      time.Duration
		written  Versions
		want     string
		timesOut bool
	}{
		"enforced": {"7", 0, Versions{configmap.Allows: "7"}, "", false},
		"behind":   {"6", 0, Versions{configmap.Allows: "7"}, "replica b has not enforced it: it has allows up to version 6", true},
		"expired":  {"6", time.Hour, Versions{configmap.Allows: "7"}, "replica b has not enforced it: its report has expired", false},
		"no write": {"7", 0, Versions{}, "the change is 100", true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g, client := installed(lease(enforcing("a", "100"), 0), lease(enforcing("b", c.version), c.age))
				forbid(client, "create", "configmaps")
				began := time.Now()
				_, err := g.Wait(t.Context(), c.written, timeout, configmap.Allows)
				assertError(t, err, c.want)
				if waited := time.Since(began); waited >= timeout != c.timesOut {
					t.Errorf("it waited %s", waited)
				}
			})
		})
	}
}
