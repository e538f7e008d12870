//go:build node

package node

import (
	"encoding/json"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAServiceAccountSignsInWithTheShippedRights(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.startServer("web", 80)
	ns.deploy("load-balancer", "sign-in")
	var cluster struct{ Issuer string }
	must(t, json.Unmarshal([]byte(ns.kubectl("get", "--raw", "/.well-known/openid-configuration")), &cluster))
	ns.apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster, labels: {postern.dev/config: issuer}}, data: {
  url: %q, audience: postern, require: 'claims.sub == "system:serviceaccount:%s:default"',
  user: 'claims.sub.replace("system:serviceaccount:", "sa.").replace(":", ".")'}}`, cluster.Issuer, ns.name)
	name := "sa." + ns.name + ".default"
	ns.postern("grant", name, "web:80", "--wait")

	job, local := user{t: t, name: "me", key: testbed.NewKey(t)}, testbed.FreeAddr(t)
	token := testbed.TempFile(t, "token", ns.kubectl("create", "token", "default", "--audience=postern"))
	waitFor(t, "Signed in as "+name, func() (string, error) { return try(job.shell("ssh ssh://me@" + ns.nodePort() + " login <" + token)) })
	forward := job.ssh(ns.nodePort(), "-N -L "+local+":web:80")
	waitAnswer(t, local, "web")

	ns.kubectl("delete", "configmap", "cluster")
	forward.Wait()
}
