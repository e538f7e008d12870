package cli

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/record"
)

// requested returns the Lease of a member of dev who has asked for an hour, and has the approvers' consent if there are any.
func requested(id, user, target string, approvers ...string) *coordinationv1.Lease {
	key, _ := access.ParseKeyLine(publicKeyLine)
	r := &access.ApprovalRequest{
		ID: id, Requester: access.Person{User: user, Key: key.Fingerprint, Groups: []string{"dev"}}, Target: target, Seconds: 3600,
		Reason: "an outage\x1b[2J", Since: time.Now(), State: access.Pending,
	}
	for _, name := range approvers {
		r.State, r.Granted, r.Approvers = access.Approved, time.Now(), append(r.Approvers, access.Person{User: name, Key: "key of " + name})
	}
	payload, _ := json.Marshal(record.Record{Version: record.Version, Request: r})
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Name: record.RequestName("postern", id), Namespace: "gate", Labels: map[string]string{record.Label: "postern"},
		Annotations: map[string]string{record.PayloadAnnotation: string(payload), record.SealAnnotation: "seal"},
	}}
}

// siteWithOffer lets nina and omar, who are in dev, ask dana for two targets.
func siteWithOffer(t *testing.T, objects ...runtime.Object) *site {
	for _, user := range []string{"nina", "omar"} {
		objects = append(objects, configMap(user, configmap.Authorized, map[string]string{
			access.UserKey: user, access.GroupsKey: "dev", access.AuthorizedKeysKey: publicKeyLine,
		}))
	}
	const offer = "group:dev: {dial: [db.prod.svc:5432, web.prod.svc:80], approval: {by: [dana], max: 4h}}"
	return newSite(t, "east", append(objects, configMap("prod", configmap.Allows, map[string]string{access.AllowsKey: offer}))...)
}

func (s *site) query() Query {
	return Query{Source: Source{Cluster: s.cluster}, Assumptions: Assumptions{At: time.Now()}}
}

func (s *site) assertShown(patterns ...string) {
	s.t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(s.out.String()) {
			s.t.Errorf("want %s in:\n%s", pattern, &s.out)
		}
	}
}

func TestQueriesTellWhoHasAnApprovalFromWhoMayAsk(t *testing.T) {
	s := siteWithOffer(t, requested("aaaaaaaa", "nina", "db.prod.svc:5432", "dana"), requested("bbbbbbbb", "omar", "db.prod.svc:5432"))
	succeed(t, s.query().CanI(t.Context(), s.console(""), "nina", "db.prod.svc.cluster.local:5432"))
	s.assertShown(`^yes: prod .* until `, `^only by the approval aaaaaaaa from dana$`)
	if err := s.query().CanI(t.Context(), s.console(""), "omar", "db.prod.svc:5432"); !errors.Is(err, ErrNo) {
		t.Errorf("for a pending request, got %v", err)
	}
	s.assertShown(`^no: the request bbbbbbbb is waiting`, `^may ask: prod offers "db.prod.svc:5432" to group:dev, with approval from dana`)

	succeed(t, s.query().WhoCan(t.Context(), s.console(""), "db.prod.svc:5432"))
	s.assertShown(`^nina +yes +prod .* has the approval aaaaaaaa from dana$`,
		`^omar +may ask +prod .* needs approval from dana, for at most 4h$`)
	later := s.query()
	later.At, later.Output = later.At.Add(2*time.Hour), "json"
	succeed(t, later.WhoCan(t.Context(), s.console(""), "db.prod.svc:5432"))
	s.assertShown(`"user": "nina",\s+"allowed": false`, `"maxSeconds": 14400`)
}

func TestWhoCanListsAnApprovedUserWhoMaySignInAgain(t *testing.T) {
	s := siteWithOffer(t, corp, requested("aaaaaaaa", "pia", "db.prod.svc:5432", "dana"))
	succeed(t, s.query().WhoCan(t.Context(), s.console(""), "db.prod.svc:5432"))
	s.assertShown(`^pia +maybe .* if pia signs in with group:dev$`, `^\* +may ask .* whoever signs in with group:dev$`)
}

func TestRequestsAreListedAsTheGatewayJudgesThem(t *testing.T) {
	s := siteWithOffer(t, requested("aaaaaaaa", "nina", "db.prod.svc:5432", "dana"), requested("bbbbbbbb", "omar", "web.prod.svc:80"),
		requested("cccccccc", "omar", "vault.prod.svc:8200", "dana"))
	succeed(t, Listing{Source: Source{Cluster: s.cluster}}.Requests(t.Context(), s.console(""), ""))
	s.assertShown(`^aaaaaaaa +nina +db.prod.svc:5432 +1h +approved +dana +\S+Z +\S+Z +"an outage\\+x1b\[2J" +-$`,
		`^bbbbbbbb .* pending .* it needs approval from dana$`, `^cccccccc .* ended .* no entry offers`)
}

func TestRevokeEndsTheUsersRequestsForWhatItRevokes(t *testing.T) {
	s := siteWithOffer(t, requested("aaaaaaaa", "nina", "db.prod.svc.cluster.local:5432", "dana"),
		requested("bbbbbbbb", "nina", "web.prod.svc:80"), requested("cccccccc", "omar", "db.prod.svc:5432", "dana"))
	assertLeft := func(want ...string) {
		t.Helper()
		succeed(t, Listing{Source: Source{Cluster: s.cluster}}.Requests(t.Context(), s.console(""), ""))
		if got := regexp.MustCompile(`(?m)^[a-c]{8}`).FindAllString(s.out.String(), -1); !slices.Equal(got, want) {
			t.Errorf("%q are left, want %q", got, want)
		}
	}
	succeed(t, Change{Cluster: s.cluster, Targets: []string{"db.prod.svc:5432"}}.Revoke(t.Context(), s.console(""), nina))
	s.assertShown(`^ended the request aaaaaaaa of nina`, `^written to`)
	assertPrinted(t, &s.err, "nina can still ask to dial db.prod.svc:5432, which prod grants to group:dev")
	assertLeft("bbbbbbbb", "cccccccc")
	succeed(t, Change{Cluster: s.cluster}.Revoke(t.Context(), s.console(""), nina))
	assertLeft("cccccccc")
	succeed(t, Change{Cluster: s.cluster}.Revoke(t.Context(), s.console(""), access.Subject{Name: "dana"}))
	assertPrinted(t, &s.err, "dana's approval of omar's request cccccccc")
}

func TestCommandsSayWhenTheyCannotSeeApprovals(t *testing.T) {
	s := siteWithOffer(t)
	s.client.PrependReactor("list", "leases", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(coordinationv1.Resource("leases"), "", errors.New("no"))
	})
	succeed(t, s.query().WhoCan(t.Context(), s.console(""), "db.prod.svc:5432"))
	s.assertShown(`^nina +maybe .* approvals, which were not seen`)
	assertFails(t, Listing{Source: Source{Cluster: s.cluster}}.Requests(t.Context(), s.console(""), ""), "were not seen")
	revoke := Change{Cluster: s.cluster, Targets: []string{"db.prod.svc:5432"}}
	assertFails(t, revoke.Revoke(t.Context(), s.console(""), nina), "approvals of nina may not have ended")
	succeed(t, Listing{Source: Source{Cluster: s.cluster}}.Users(t.Context(), s.console(""), ""))
}
