package cli

import (
	"errors"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/access"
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

func TestALockIsWrittenWithAWarningIfTheGatewayIsInDoubt(t *testing.T) {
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
	succeed(t, Change{Cluster: s.cluster}.Revoke(t.Context(), s.console(""), edit.Revocation{Subject: nina}))
	assertPrinted(t, &s.out, "nothing to change in namespace gate of context west")
	assertPrinted(t, &s.err, "nina has no key and no grant in namespace gate of context west")
}

func TestAChangeIsDraftedAgainIfSomeoneElseWroteFirst(t *testing.T) {
	s := newSite(t, "east", replica(0))
	s.failOnce("create", "configmaps", apierrors.NewAlreadyExists(corev1.Resource("configmaps"), "nina-keys"))
	grant := edit.Grant{Subject: nina, Action: access.Dial, Targets: []string{"db:1"}}
	succeed(t, Change{Cluster: s.cluster}.Grant(t.Context(), s.console(publicKeyLine), grant, []string{"-"}))
	assertPrinted(t, &s.err, "")
	s.assertConfigMaps(2)
}

func TestOnlyADryRunThatNamesNoClusterDoesWithoutOne(t *testing.T) {
	s := newSite(t, "east")
	s.cluster.Connect = func() (*cluster.Installation, error) { return nil, errors.New("no cluster") }
	change := Change{Cluster: s.cluster, Writing: Writing{DryRun: true}}
	succeed(t, change.Lock(t.Context(), s.console(""), nina))
	assertPrinted(t, &s.out, "name: nina-lock")
	assertFails(t, change.Unlock(t.Context(), s.console(""), nina), "no cluster")
	change.Cluster.Named = true
	assertFails(t, change.Lock(t.Context(), s.console(""), nina), "no cluster")
}
