//go:build node

package node

import (
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestANameWithATrailingDotIsNotLookedUpThroughTheSearchList(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.startServer("vault", 80)
	ns.deploy("load-balancer")
	gateway, name := ns.nodePort(), "vault."+ns.name

	local := testbed.FreeAddr(t)
	ns.grant("relative", name+":80").ssh(gateway, "-N -L "+local+":"+name+":80")
	waitAnswer(t, local, "vault")

	absolute := ns.grant("absolute", name+".:80")
	for _, typed := range []string{name, name + "."} {
		absolute.ssh(gateway, "-W "+typed+":80").Stderr.WaitFor("cannot resolve the name")
	}

	ns.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: rule, labels: {postern.dev/config: rules}},
  data: {tunnel: '[{bind: [":10001"], proxy: ["%[1]s:80"]}, {bind: [":10002"], proxy: ["%[1]s.:80"]}]'}}`, name)
	pod := ns.field(ns.pods("postern")[0], ".status.podIP")
	waitAnswer(t, pod+":10001", "vault")
	if answer := testbed.Dial(t, pod+":10002").WaitClosed(); answer != "" {
		t.Errorf("the rule for an absolute name got %q", answer)
	}
	ns.waitFor("lookup "+name+".", "logs", "deployment/postern")
}
