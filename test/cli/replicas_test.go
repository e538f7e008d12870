package cli

import (
	"regexp"
	"sync"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("freeze REPLICA", func(s *script, args []string) { named(s, s.replicas, args[0]).Signal(syscall.SIGSTOP) })
	register("thaw REPLICA", func(s *script, args []string) { named(s, s.replicas, args[0]).Signal(syscall.SIGCONT) })
	register("crash REPLICA", func(s *script, args []string) { named(s, s.replicas, args[0]).Kill() })
	register("expire REPLICA", (*script).expire)
	register("relayed-replica NAME", (*script).relayedReplica)
	register("isolate REPLICA", func(s *script, args []string) { s.relayOf(args[0]).Cut() })
	register("reconnect REPLICA", func(s *script, args []string) { s.relayOf(args[0]).Restore() })
	register("until-shown PATTERN PROGRAM [ARG...]", (*script).untilShown)
}

// expire backdates the Lease of a replica that no longer renews it, to avoid waiting for it to expire.
func (s *script) expire(args []string) {
	leases := s.namespace.Cluster.Client.CoordinationV1().Leases(s.namespace.Name)
	lease, err := leases.Get(s.t.Context(), "postern-replica-"+s.Getenv(args[0]), metav1.GetOptions{})
	s.Check(err)
	lease.Spec.RenewTime = new(metav1.NewMicroTime(time.Now().Add(-time.Hour)))
	_, err = leases.Update(s.t.Context(), lease, metav1.UpdateOptions{})
	s.Check(err)
}

// relayedReplica starts a replica that isolate can cut off from the API server.
func (s *script) relayedReplica(args []string) {
	installation := s.installed()
	direct := installation.Account
	relay := testbed.StartRelay(s.t, direct.Addr)
	installation.Account = direct.Via(relay)
	s.replica(args)
	installation.Account = direct
	relays.Store(s.replicas[args[0]], relay)
}

// relays has the *testbed.Relay of each *testbed.Gateway that has one.
var relays sync.Map

func (s *script) relayOf(replica string) *testbed.Relay {
	relay, found := relays.Load(named(s, s.replicas, replica))
	if !found {
		s.Fatalf("%s is not a relayed-replica", replica)
	}
	return relay.(*testbed.Relay)
}

// untilShown repeats a program until its standard output matches.
func (s *script) untilShown(args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(testbed.Patience); ; {
		s.status(args[1], args[2:]...)
		if pattern.MatchString(s.ReadFile("stdout")) {
			return
		} else if time.Now().After(deadline) {
			s.Fatalf("%s never showed %s", args[1], args[0])
		}
	}
}
