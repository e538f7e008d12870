package cli

import (
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/postern-dev/postern/test/testbed"
)

func init() {
	register("site CONTEXT [FLAG...]", func(s *script, args []string) { s.site(args, false) })
	register("site-with-pod-resolver CONTEXT [FLAG...]", func(s *script, args []string) { s.site(args, true) })
	register("free-port NAME...", (*script).freePort)
	register("echoes ADDRESS", func(s *script, args []string) { testbed.Dial(s.t, args[0]).AssertAlive() })
	register("export CONTEXT SERVICE", (*script).export)
	register("hold-import STREAM CONTEXT SERVICE", (*script).holdImport)
}

// The sites share loopback, so each gets import ports of its own, below those of testbed.FreeAddr.
var (
	rangeOffset = rand.IntN(importRanges)
	rangesTaken atomic.Int32
)

const firstImportPort, importRanges, portsInRange = 3000, 250, 20

func importPorts() string {
	first := firstImportPort + (rangeOffset+int(rangesTaken.Add(1)))%importRanges*portsInRange
	return fmt.Sprint(first, "-", first+portsInRange-1)
}

// holdImport opens a stream at the first attempt, to the gateway's port behind an imported Service, and keeps it for alive and cut.
func (s *script) holdImport(args []string) {
	services := s.namespace.Cluster.Client.CoreV1().Services(s.Getenv(args[1] + "_ns"))
	service, err := services.Get(s.t.Context(), args[2], metav1.GetOptions{})
	s.Check(err)
	stream := testbed.Dial(s.t, "127.0.0.1:"+service.Spec.Ports[0].TargetPort.String())
	stream.AssertAlive()
	s.streams[args[0]] = stream
}

// site starts a gateway in a new namespace, which stands for a cluster, and adds a context for it to
// $KUBECONFIG. The gateway is also a replica of that name. It sets $CONTEXT_ns, $CONTEXT_ssh and
// $CONTEXT_port.
func (s *script) site(args []string, podResolver bool) {
	name, namespace := args[0], s.namespace.Cluster.NewNamespace(s.t)
	installation := namespace.Install(s.t)
	if podResolver {
		installation.Binary = s.binaryInPod(namespace.Name)
	}
	gateway := installation.Start(s.t, installation.NewPod(s.t), append([]string{"--import-ports", importPorts()}, args[1:]...)...)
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
