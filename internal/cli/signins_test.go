package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/issuer"
	"github.com/postern-dev/postern/internal/policy/record"
)

var corp = configMap("corp", configmap.Issuer, map[string]string{
	"url": "https://login.example", "audience": "postern", "require": "true", "user": "claims.sub",
})

// signedIn returns the Lease of a sign-in of nina that lasts an hour from some time ago.
func signedIn(key string, ago time.Duration) *coordinationv1.Lease {
	by, _ := issuer.Parse(catalog.DocumentOf(corp))
	since := time.Now().Add(-ago)
	payload, _ := json.Marshal(record.Record{Version: record.Version, SignIn: &access.SignIn{
		Issuer: "corp", Binding: by.Binding(), Key: key, User: "nina", Claims: []byte(`{"sub":"nina"}`), Since: since, Ends: since.Add(time.Hour),
	}})
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: record.SignInName("postern", key), Namespace: "gate", ResourceVersion: "7", Labels: map[string]string{record.Label: "postern"},
		Annotations: map[string]string{record.PayloadAnnotation: string(payload), record.SealAnnotation: "seal"},
	}}
}

func TestSignInsListsOnlyWhatTheGatewayMayHold(t *testing.T) {
	unsealed, deleting, copied := signedIn("skipped-1", 0), signedIn("skipped-2", 0), signedIn("skipped-3", 0)
	delete(unsealed.Annotations, record.SealAnnotation)
	deleting.DeletionTimestamp, copied.Name = new(metav1.Now()), "copy"
	s := newSite(t, "east", corp, signedIn("current", 0), signedIn("old", 2*time.Hour), unsealed, deleting, copied)
	succeed(t, SignIns{Source: Source{Cluster: s.cluster}}.Run(t.Context(), s.console(""), ""))
	assertPrinted(t, &s.out, "active")
	assertPrinted(t, &s.out, "the session ended at")
	if strings.Contains(s.out.String(), "skipped") {
		t.Errorf("got:\n%s", &s.out)
	}
}

func TestRevokeFailsOnUnreadableSignInsOnlyIfAnIssuerExists(t *testing.T) {
	revoke := func(objects ...runtime.Object) error {
		s := newSite(t, "east", objects...)
		s.client.PrependReactor("list", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(coordinationv1.Resource("leases"), "", errors.New("no"))
		})
		return Change{Cluster: s.cluster}.Revoke(t.Context(), s.console(""), nina)
	}
	succeed(t, revoke())
	assertFails(t, revoke(corp), "sign-ins of nina may not have ended")
}

func TestRevokeEndsASignInThatWasRefreshedMeanwhile(t *testing.T) {
	s := newSite(t, "east", corp, signedIn("key", 0))
	s.failOnce("update", "leases", apierrors.NewConflict(coordinationv1.Resource("leases"), "", errors.New("changed")))
	succeed(t, Change{Cluster: s.cluster}.Revoke(t.Context(), s.console(""), nina))
	assertPrinted(t, &s.out, "ended the sign-in of nina")
	succeed(t, SignIns{Source: Source{Cluster: s.cluster}}.Run(t.Context(), s.console(""), ""))
	assertPrinted(t, &s.err, "nobody is signed in")
}

func TestRevokeWaitsForTheRecordsAtReplicasThatHaveSignIns(t *testing.T) {
	revoke := func(enforced map[configmap.Kind]string) error {
		lease := replica(0)
		enforced[configmap.Authorized], enforced[configmap.Allows] = "7", "7"
		lease.Annotations[report.Annotation] = report.Report{Pod: "one", Enforced: enforced}.Encode()
		s := newSite(t, "east", corp, lease, signedIn("key", 0))
		s.client.PrependReactor("create", "configmaps", func(clienttesting.Action) (bool, runtime.Object, error) {
			marker := configMap("marker", configmap.Allows, nil)
			marker.ResourceVersion = "7"
			return true, marker, nil
		})
		s.client.PrependReactor("list", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
			// The fake's versions of lists are unrelated to those above, which would count as lost in a restore.
			return !action.(clienttesting.ListAction).GetListRestrictions().Fields.Empty(), nil, errors.New("no version")
		})
		return Change{Cluster: s.cluster, Wait: true}.Revoke(t.Context(), s.console(""), nina)
	}
	assertFails(t, revoke(map[configmap.Kind]string{configmap.Issuer: "7", record.FeedName: "6"}), "it has records up to version 6")
	assertFails(t, revoke(map[configmap.Kind]string{configmap.Issuer: "7"}), "it has records up to version none")
	succeed(t, revoke(map[configmap.Kind]string{configmap.Issuer: "7", record.FeedName: "7"}))
	succeed(t, revoke(map[configmap.Kind]string{}))
}

func TestGrantWarnsThatAListedKeyEndsTheSignInsOfItsName(t *testing.T) {
	s := newSite(t, "east", corp, signedIn("key", 0))
	assertFails(t, Change{Cluster: s.cluster, Groups: []string{"dba"}}.Grant(t.Context(), s.console(""), nina), "come from its provider")
	succeed(t, Change{Cluster: s.cluster, KeyFiles: []string{"-"}}.Grant(t.Context(), s.console(publicKeyLine), nina))
	assertPrinted(t, &s.err, "this ends the sign-ins of nina")
}
