//go:build node

package node

import (
	"os"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestANamespacesAdminIsToldToInstallWithoutImportsAndCan(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	ns.startServer("web", 80)
	ns.kubectl("create", "serviceaccount", "owner")
	ns.kubectl("create", "rolebinding", "owner", "--clusterrole=admin", "--serviceaccount="+ns.name+":owner")
	ns.waitFor("yes", "auth", "can-i", "create", "leases", "--as=system:serviceaccount:"+ns.name+":owner")
	config, token := kubeconfig(t), strings.TrimSpace(ns.kubectl("create", "token", "owner"))
	ns.kubectl("--kubeconfig", config, "config", "set-credentials", "admin", "--token", token)
	deployAsOwner := func(components ...string) error {
		cmd := ns.deployCommand(components...)
		cmd.Env = append(os.Environ(), "KUBECONFIG="+config)
		_, err := try(cmd)
		return err
	}

	if err := deployAsOwner("node-port"); err == nil || !strings.Contains(err.Error(), "Add no-imports to COMPONENTS") {
		t.Errorf("make deploy did not advise no-imports: %v", err)
	}
	if left := ns.kubectl("get", "deployments,secrets", "--output=name"); left != "" {
		t.Errorf("the refused installation left %s", left)
	}

	must(t, deployAsOwner("node-port", "no-imports"))
	ns.waitRollout("deployment/postern")
	local := testbed.FreeAddr(t)
	ns.grant("alice", "web:80").ssh(ns.nodePort(), "-N -L "+local+":web:80")
	waitAnswer(t, local, "web")

	ns.apply("%s", testbed.Manifest(t, testbed.ConfigMap("import", "service", map[string]string{
		"import_service_name": "db", "ports": `[{"port": 80, "targetPort": 10001}]`,
	})))
	waitFor(t, "forbidden", func() (string, error) {
		status, _ := try(ns.posternCommand("status")) // it may exit with 1 for the import
		return status, nil
	})
}
