package cli

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/postern-dev/postern/internal/policy/service"
	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("pod-resolver", (*script).podResolver)
	register("namespace NAME", func(s *script, args []string) { s.Setenv(args[0], s.namespace.Cluster.NewNamespace(s.t).Name) })
}

// podResolver gives the replicas that start later a pod's search list, in a mount namespace of their own.
func (s *script) podResolver([]string) { s.installed().Binary = s.binaryInPod(s.namespace.Name) }

// binaryInPod returns a wrapper that runs postern with the search list of a pod in a namespace.
func (s *script) binaryInPod(namespace string) string {
	resolvConf, path := s.MkAbs(namespace+".resolv.conf"), s.MkAbs(namespace+".in-pod")
	unshare := testbed.Program(s.t, "unshare")
	if err := exec.CommandContext(s.t.Context(), unshare, "--map-root-user", "--mount", "true").Run(); err != nil {
		testbed.Skip(s.t, "cannot make a mount namespace: %v", err)
	}
	s.write(resolvConf, "nameserver 127.0.0.1\nsearch "+strings.Join(service.PodSearchList(namespace, ""), " ")+"\n")
	const wrapper = `#!/bin/sh
exec %q --map-root-user --mount sh -c 'mount --bind "$0" /etc/resolv.conf && exec "$@"' %q %q "$@"
`
	s.write(path, fmt.Sprintf(wrapper, unshare, resolvConf, testbed.Binary(s.t)))
	s.Check(os.Chmod(path, 0o700))
	return path
}
