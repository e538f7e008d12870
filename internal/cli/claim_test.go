package cli

import (
	"errors"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestAWriteReplacesTheClaimAndWorksWithoutTheCallersName(t *testing.T) {
	s := newSite(t, "east", replica(0))
	grant := func(w Writing, lasts time.Duration) configmap.Claim {
		t.Helper()
		succeed(t, Change{Writing: w, Cluster: s.cluster, Targets: []string{"web:80"}, For: lasts}.Grant(t.Context(), s.console(""), nina))
		list, err := s.client.CoreV1().ConfigMaps("gate").List(t.Context(), metav1.ListOptions{})
		succeed(t, err)
		return configmap.ClaimIn(list.Items[0].Annotations)
	}
	if claim := grant(Writing{Reason: "first"}, time.Hour); claim.Author != "admin" || claim.Reason != "first" {
		t.Errorf("got %+v", claim)
	}
	if grant(Writing{DryRun: true}, 2*time.Hour); strings.Contains(s.out.String(), "annotations") {
		t.Errorf("a dry run keeps the old claim:\n%s", &s.out)
	}
	if grant(Writing{DryRun: true, Reason: "second"}, 2*time.Hour); !strings.Contains(s.out.String(), "reason: second") {
		t.Errorf("a dry run lacks the reason:\n%s", &s.out)
	}
	s.failOnce("create", "selfsubjectreviews", errors.New("too old"))
	if claim := grant(Writing{}, 3*time.Hour); claim.Author+claim.Reason != "" || !strings.Contains(s.err.String(), "will not name you") {
		t.Errorf("got %+v, and %q", claim, &s.err)
	}
}
