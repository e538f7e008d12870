package cli

import (
	"k8s.io/client-go/tools/clientcmd"

	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("site CONTEXT [FLAG...]", (*script).site)
	register("free-port NAME...", (*script).freePort)
	register("echoes ADDRESS", func(s *script, args []string) { testbed.Dial(s.t, args[0]).AssertAlive() })
	register("export CONTEXT SERVICE", (*script).export)
}

// site starts a gateway in a new namespace, which stands for a cluster, and adds a context for it to
// $KUBECONFIG. The gateway is also a replica of that name. It sets $CONTEXT_ns, $CONTEXT_ssh and
// $CONTEXT_port.
func (s *script) site(args []string) {
	name, namespace := args[0], s.namespace.Cluster.NewNamespace(s.t)
	installation := namespace.Install(s.t)
	gateway := installation.Start(s.t, installation.NewPod(s.t), args[1:]...)
	s.replicas[name] = gateway
	s.Setenv(name+"_ns", namespace.Name)
	s.Setenv(name+"_ssh", gateway.SSHAddr)
	s.Setenv(name+"_port", testbed.Port(gateway.SSHAddr))

	kubeconfig, err := clientcmd.LoadFromFile(s.Getenv("KUBECONFIG"))
	s.Check(err)
	kubeconfig.Contexts[name] = kubeconfig.Contexts[kubeconfig.CurrentContext].DeepCopy()
	kubeconfig.Contexts[name].Namespace = namespace.Name
	s.Check(clientcmd.WriteToFile(*kubeconfig, s.Getenv("KUBECONFIG")))
	s.untilShown([]string{"SHA256:", "postern", "identity", "--context", name, "--pin"})
}

// freePort puts a port on which nothing listens in $NAME.
func (s *script) freePort(names []string) {
	for _, name := range names {
		s.Setenv(name, testbed.Port(testbed.FreeAddr(s.t)))
	}
}

// export makes a Service with the port of a new echo server, and puts that port in $SERVICE.
func (s *script) export(args []string) {
	port := testbed.Port(testbed.StartBackend(s.t).Addr)
	s.run("kubectl", []string{"--context", args[0], "create", "service", "clusterip", args[1], "--tcp", port})
	s.Setenv(args[1], port)
}
