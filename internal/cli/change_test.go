package cli

import (
	"encoding/json"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func TestALockThatNoGatewayWouldReadIsWrittenOnlyIfForced(t *testing.T) {
	s := newSite(t, "east")
	err := Change{Cluster: s.cluster}.Lock(t.Context(), s.console(""), nina)
	assertFails(t, err, "no gateway is running in namespace gate of context east")
	s.assertConfigMaps(0)

	succeed(t, Change{Cluster: s.cluster, Force: true}.Lock(t.Context(), s.console(""), nina))
	assertPrinted(t, &s.out, "configmap/nina-lock created\nwritten to namespace gate of context east\n")
	assertPrinted(t, &s.err, "warning: no gateway is running")
	s.assertConfigMaps(1)
}

func TestALockIsWrittenWithAWarningIfTheGatewayMayNotBeWorking(t *testing.T) {
	silent := newSite(t, "east", replica(time.Hour))
	hidden := newSite(t, "east")
	hidden.failOnce("list", "leases", apierrors.NewForbidden(corev1.Resource("leases"), "", errors.New("no")))
	for warning, s := range map[string]*site{"is known to be working": silent, "cannot tell whether a gateway runs": hidden} {
		succeed(t, Change{Cluster: s.cluster}.Lock(t.Context(), s.console(""), nina))
		assertPrinted(t, &s.err, warning)
		s.assertConfigMaps(1)
	}
}

func TestRevokeNamesTheGatewayThatDoesNotKnowTheUser(t *testing.T) {
	s := newSite(t, "west", replica(0))
	succeed(t, Change{Cluster: s.cluster}.Revoke(t.Context(), s.console(""), nina))
	assertPrinted(t, &s.out, "nothing to change in namespace gate of context west")
	assertPrinted(t, &s.err, "nina has no key and no grant in namespace gate of context west")
}

func TestAChangeIsDraftedAgainIfSomeoneElseWroteFirst(t *testing.T) {
	s := newSite(t, "east", replica(0))
	s.failOnce("create", "configmaps", apierrors.NewAlreadyExists(corev1.Resource("configmaps"), "nina-keys"))
	change := Change{Cluster: s.cluster, Targets: []string{"db:1"}, KeyFiles: []string{"-"}}
	succeed(t, change.Grant(t.Context(), s.console(publicKeyLine), nina))
	assertPrinted(t, &s.err, "")
	s.assertConfigMaps(2)
}

func TestOnlyADryRunThatNamesNoClusterWorksOffline(t *testing.T) {
	s := newSite(t, "east")
	s.cluster.Connect = func() (*cluster.Installation, error) { return nil, errors.New("no cluster") }
	change := Change{Cluster: s.cluster, Writing: Writing{DryRun: true}}
	succeed(t, change.Lock(t.Context(), s.console(""), nina))
	assertPrinted(t, &s.out, "name: nina-lock")
	assertFails(t, change.Unlock(t.Context(), s.console(""), nina), "no cluster")
	change.Cluster.Named = true
	assertFails(t, change.Lock(t.Context(), s.console(""), nina), "no cluster")
}

func TestAGrantToListenExpiresAfterItsPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, "east", replica(0))
		change := Change{Cluster: s.cluster, Writing: Writing{DryRun: true}, Targets: []string{":9000"}, Listen: true, For: time.Hour}
		succeed(t, change.Grant(t.Context(), s.console(""), nina))
		assertPrinted(t, &s.out, `listen: [":9000"]`)
		assertPrinted(t, &s.out, "expires: "+time.Now().Add(time.Hour).UTC().Format(time.RFC3339))
		s.assertConfigMaps(0)
	})
}

func TestAManifestOmitsWhatTheClusterAdded(t *testing.T) {
	cm := configMap("a", configmap.Allows, map[string]string{"allows": "{}"})
	cm.ResourceVersion, cm.CreationTimestamp = "7", metav1.Now()
	cm.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: "{}"}
	got, err := json.Marshal(manifestOf(cm))
	succeed(t, err)
	const want = `{"kind":"ConfigMap","apiVersion":"v1",` +
		`"metadata":{"name":"a","namespace":"gate","labels":{"postern.dev/config":"allows"}},"data":{"allows":"{}"}}`
	if string(got) != want {
		t.Errorf("got %s", got)
	}
}
