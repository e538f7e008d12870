package soak

import (
	"context"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/test/testbed"
)

// watchRenewal is longer than a gateway keeps one watch, so a throttle of this length meets the next watch.
const watchRenewal = 25 * time.Second

const visitorGrant = "visitor-grant"

// throttleAPIServer expects a revocation to arrive through the open watches, while new requests get 429.
func throttleAPIServer(s *site, c chance) {
	streams, logOut := s.admitVisitor()
	defer logOut()
	defer s.throttle("*")()
	s.waitThrottled()
	if c.long {
		c.length += watchRenewal
	}
	time.Sleep(c.length) // the length of the fault, not a wait for anything
	s.ns.Delete(s.t, visitorGrant)
	for _, stream := range streams {
		testbed.Within(s.t, 5*time.Second, "a revocation arrives in spite of the throttling", func() bool { return !echoes(stream) })
	}
}

// restoreEtcd takes the resourceVersions back while the replicas can write their Leases but cannot read ConfigMaps.
// What they enforced before then has a higher version than a new revocation, of which they know nothing.
func restoreEtcd(s *site, _ chance) {
	defer s.editor.suspend()()
	streams, logOut := s.admitVisitor()
	defer logOut()
	for _, r := range s.replicas {
		r.api.Cut()
	}
	s.ns.Cluster.RestoreEtcd(s.t, s.backup)
	endThrottle, restored := s.throttle("configmaps"), time.Now()
	for _, r := range s.replicas {
		r.api.Restore()
	}
	s.waitReportedSince(restored)

	if s.revokeVisitor("1s") {
		for _, stream := range streams {
			if echoes(stream) {
				s.t.Error("revoke --wait has succeeded on the restored cluster, and the stream lives")
			}
		}
	}
	endThrottle()
	for _, stream := range streams {
		testbed.Within(s.t, recoveryPatience, "the revocation arrives", func() bool { return !echoes(stream) })
	}
	testbed.Within(s.t, recoveryPatience, "every replica has caught up", func() bool { return s.revokeVisitor("10s") })
}

// grantVisitor writes what the backup has too.
func (s *site) grantVisitor() {
	s.ns.Apply(s.t, testbed.Authorized("visitor-key", "visitor", s.key.Line),
		testbed.Allows(visitorGrant, "visitor: {dial: [%q]}", s.echo.Addr))
}

// admitVisitor returns a stream at each replica.
func (s *site) admitVisitor() (streams []net.Conn, logOut func()) {
	s.grantVisitor()
	var clients []*testbed.Client
	for _, r := range s.replicas {
		client := r.Login("visitor", s.key)
		stream := client.Open(s.echo.Addr)
		stream.AssertAlive()
		clients, streams = append(clients, client), append(streams, stream)
	}
	return streams, func() {
		for _, client := range clients {
			client.Close()
		}
	}
}

// revokeVisitor reports whether the command says that every replica has enforced the revocation.
func (s *site) revokeVisitor(timeout string) bool {
	admin := s.ns.Cluster.Admin.Kubeconfig(s.t)
	revoke := testbed.Postern(s.t, "revoke", "visitor", "--wait", "--timeout", timeout, "--kubeconfig", admin, "--namespace", s.ns.Name)
	return testbed.Run(s.t, revoke).Wait() == 0
}

func (s *site) waitReportedSince(since time.Time) {
	leases := s.ns.Cluster.Client.CoordinationV1().Leases(s.ns.Name)
	for _, r := range s.replicas {
		testbed.Within(s.t, recoveryPatience, r.pod+" renews its report", func() bool {
			lease, err := leases.Get(s.t.Context(), "postern-replica-"+r.pod, metav1.GetOptions{})
			return err == nil && lease.Spec.RenewTime.After(since)
		})
	}
}

// A priority level without seats makes the API server itself answer with 429 and Retry-After. Open watches go on.
const throttleManifest = `apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: throttled}
spec:
  type: Limited
  limited: {nominalConcurrencyShares: 0, lendablePercent: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: throttled}
spec:
  priorityLevelConfiguration: {name: throttled}
  matchingPrecedence: 2
  rules:
  - subjects: [{kind: ServiceAccount, serviceAccount: {namespace: %s, name: postern}}]
    resourceRules:
    - {verbs: ["*"], apiGroups: ["*"], resources: [%q], namespaces: ["*"]}
    - {verbs: [create], apiGroups: [""], resources: [events], namespaces: ["*"]}
`

// throttle returns once the API server refuses the replicas' new requests for a resource, which may be "*".
func (s *site) throttle(resource string) (end func()) {
	manifest := testbed.TempFile(s.t, "throttle.yaml", fmt.Sprintf(throttleManifest, s.ns.Name, resource))
	testbed.MustRun(s.t, s.ns.Cluster.Admin.Kubectl(s.t, "create", "--validate=false", "--filename", manifest))
	asReplica := s.account.Client(s.t).CoreV1().RESTClient()
	release := s.occupyPriorityLevel(asReplica)
	testbed.Eventually(s.t, "the API server throttles", func() bool {
		err := asReplica.Get().Namespace(s.ns.Name).Resource("configmaps").MaxRetries(0).Do(s.t.Context()).Error()
		return apierrors.IsTooManyRequests(err)
	})
	return func() {
		release()
		testbed.MustRun(s.t, s.ns.Cluster.Admin.Kubectl(s.t, "delete", "--filename", manifest))
	}
}

// occupyPriorityLevel keeps a request running, because even a level without seats admits a request when it has no other. The request
// is for an Event whose body never ends. It is repeated, as the first ones may arrive before the FlowSchema applies.
func (s *site) occupyPriorityLevel(asReplica rest.Interface) (release func()) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var requests sync.WaitGroup
	requests.Go(func() {
		for retry.Sleep(ctx, 100*time.Millisecond) {
			requests.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
				defer cancel()
				body, writer := io.Pipe()
				context.AfterFunc(ctx, func() { writer.Close() })
				asReplica.Post().Namespace(s.ns.Name).Resource("events").MaxRetries(0).Body(body).Do(ctx)
			})
		}
	})
	return func() {
		cancel()
		requests.Wait()
	}
}

// waitThrottled waits until the API server has refused a further request that is not for an Event, which only a replica can have made.
func (s *site) waitThrottled() {
	before := s.throttledRequests()
	testbed.Eventually(s.t, "a replica gets 429", func() bool { return s.throttledRequests() > before })
}

func (s *site) throttledRequests() (count float64) {
	metrics, err := s.ns.Cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(s.t.Context())
	if err != nil {
		s.t.Fatal(err)
	}
	for line := range strings.Lines(string(metrics)) {
		if strings.HasPrefix(line, `apiserver_request_terminations_total{code="429"`) && !strings.Contains(line, `resource="events"`) {
			value, _ := strconv.ParseFloat(strings.Fields(line)[1], 64) // the API server writes only numbers there
			count += value
		}
	}
	return count
}
