// Enforcer applies NetworkPolicies to the packets that its network namespace forwards, for
// test/clusters. The verdicts are those of kube-network-policies, whose own command runs only in a pod.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/kube-network-policies/pkg/networkpolicy"
)

const queue = 100

func main() {
	kubeconfig := flag.String("kubeconfig", "", "the cluster whose policies to enforce")
	flag.Parse()
	if *kubeconfig == "" {
		log.Fatal("--kubeconfig is required")
	}
	log.Fatal(run(context.Background(), *kubeconfig))
}

func run(ctx context.Context, kubeconfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	core := factory.Core().V1()
	controller, err := networkpolicy.NewController(client, factory.Networking().V1().NetworkPolicies(), core.Namespaces(), core.Pods(),
		nil, nil, nil, nil, networkpolicy.Config{QueueID: queue, NodeName: "node", NRIdisabled: true})
	if err != nil {
		return err
	}
	if err := queueNewConnections(); err != nil {
		return fmt.Errorf("packets cannot be queued: %w", err)
	}
	log.Print("packets are queued")
	factory.Start(ctx.Done())
	return controller.Run(ctx)
}

// queueNewConnections uses the NFQUEUE target of iptables, which more kernels have than the queue
// statement that the controller tries to install.
func queueNewConnections() error {
	var conn nftables.Conn
	table := conn.AddTable(&nftables.Table{Family: nftables.TableFamilyIPv4, Name: "enforcer"})
	chain := conn.AddChain(&nftables.Chain{
		Table: table, Name: "forward", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter,
	})
	target := make(xt.Unknown, 8) // xt_NFQ_info, padded
	binary.NativeEndian.PutUint16(target, queue)
	conn.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, expr.CtStateBitNEW)},
		&expr.Target{Name: "NFQUEUE", Info: &target},
	}})
	return conn.Flush()
}
