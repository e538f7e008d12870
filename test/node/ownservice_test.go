//go:build node

package node

import (
	"regexp"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAWildcardGrantDoesNotLeadBackIntoTheGateway(t *testing.T) {
	t.Parallel()
	const externalIP = "198.51.100.1"
	ns := newNamespace(t)
	ns.startServer("web", 80)
	ns.deploy("load-balancer")
	balancer := ns.provideBalancer("postern") + ":2222"
	ns.kubectl("patch", "service", "postern", "--patch", `{"spec":{"externalIPs":["`+externalIP+`"]}}`)
	alice, byName := ns.grant("alice", "*:*"), "postern."+ns.name+".svc:2222"

	for _, target := range []string{
		byName, ns.field("service/postern", ".spec.clusterIP") + ":2222", balancer, externalIP + ":2222", ns.nodePort(),
	} {
		attempt := alice.ssh(balancer, "-W "+target)
		attempt.Wait()
		if !attempt.Stderr.Contains("the gateway's own") {
			t.Errorf("%s was not refused as the gateway's own: got %q", target, attempt.Stdout)
		}
	}

	local := testbed.FreeAddr(t)
	alice.ssh(balancer, "-N -L "+local+":web:80")
	waitAnswer(t, local, "web")
	ns.grant("bob", byName).ssh(balancer, "-W "+byName).Stdout.WaitFor("SSH-2.0-postern")
}

// No other test may use the local ports 7000 and 10000.
func TestTheCommandsThatAPlainSSHShowsWorkTogetherAsPrinted(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.startServer("one", 7000)
	ns.startServer("two", 7000)
	ns.deploy("load-balancer")
	alice := ns.grant("alice", "one:7000", "two:7000")

	paste := func(gateway, wantHost string) {
		listing := alice.ssh(gateway, "-T").Stdout
		listing.WaitFor("no shell")
		commands := regexp.MustCompile(`ssh -N -L (\d+):(\w+):7000 .*@(.*)`).FindAllStringSubmatch(listing.String(), -1)
		if len(commands) != 2 {
			t.Fatalf("want two commands, got:\n%s", listing)
		}
		for _, parts := range commands {
			line, localPort, server, host := parts[0], parts[1], parts[2], parts[3]
			if host != wantHost {
				t.Fatalf("%q does not name %s", line, wantHost)
			}
			defer testbed.Start(t, alice.shell(line)).Kill()
			waitAnswer(t, "localhost:"+localPort, server)
		}
	}
	paste(ns.nodePort(), nodeIP) // the load balancer is still pending
	balancer := ns.provideBalancer("postern")
	paste(balancer+":2222", balancer)
}
