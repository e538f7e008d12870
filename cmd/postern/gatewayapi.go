package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	gatewayclient "sigs.k8s.io/gateway-api/pkg/client/clientset/versioned/typed/apis/v1"

	"github.com/postern-dev/postern/internal/gatewayapi"
	"github.com/postern-dev/postern/internal/health"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/metrics"
)

type gatewayAPIFlags struct {
	clusterFlags
	conf                                            gatewayapi.Config
	controllerName, podName, adminListen, logFormat string
}

func newGatewayAPICommand() *cobra.Command {
	f := gatewayAPIFlags{clusterFlags: clusterFlags{serviceName: "postern-gateway-api"}}
	cmd := &cobra.Command{
		Use:   "gateway-api",
		Short: "Serve the Gateway API with HAProxy",
		Long: `Serve the Gateways of one namespace with the haproxy on PATH. Run it separately from postern run, so
that HAProxy has no access to the SSH keys. Each flag can also be set in the environment, as for run.`,
		Example: "  postern gateway-api -n edge",
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context()) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.controllerName, "controller-name", gatewayapi.DefaultControllerName, "serve GatewayClasses with this controllerName")
	flags.StringVar(&f.adminListen, "admin-listen", defaultAdminListen, "`address` for /healthz, /readyz and /metrics")
	flags.StringVar(&f.podName, "pod-name", "", "this replica's `name` (default: the host name)")
	flags.StringVar(&f.conf.RunDir, "run-dir", "",
		"the `folder` for HAProxy's files (default: a new one in /run/postern, or in the temporary folder)")
	flags.DurationVar(&f.conf.ShutdownDelay, "shutdown-delay", 0, "how long HAProxy keeps accepting after SIGTERM")
	flags.DurationVar(&f.conf.DrainTimeout, "drain-timeout", 20*time.Second, "how long open connections may continue after that")
	flags.StringVar(&f.logFormat, "log-format", "text", "text or json")
	f.register(cmd)
	return cmd
}

func (f *gatewayAPIFlags) run(ctx context.Context) error {
	from, log, err := f.startServer(&f.logFormat)
	if err != nil {
		return err
	}
	if f.podName, err = podNameOr(f.podName); err != nil {
		return err
	}
	custom := rest.CopyConfig(from.Config)
	custom.ContentType = runtime.ContentTypeJSON // custom resources have no protobuf
	if f.conf.Gateways, err = gatewayclient.NewForConfig(custom); err != nil {
		return err
	}
	if f.conf.RunDir == "" {
		if f.conf.RunDir, err = os.MkdirTemp("/run/postern", "haproxy"); err != nil {
			f.conf.RunDir, err = os.MkdirTemp("", "postern")
		}
		if err != nil {
			return fmt.Errorf("give --run-dir: %w", err)
		}
		defer func() { _ = os.RemoveAll(f.conf.RunDir) }()
	}
	f.conf.Clientset, f.conf.Log, f.conf.ControllerName = from.Clientset, log, gatewayv1.GatewayController(f.controllerName)
	f.conf.Own = types.NamespacedName{Namespace: from.Namespace, Name: f.serviceName}

	controller := gatewayapi.New(f.conf)
	election := replica.Election{Clientset: from.Clientset, Service: f.conf.Own, PodName: f.podName, Log: log, Changed: controller.Lead}
	// A draining replica writes nothing, so it releases the Lease at once.
	campaignUntilSignal := func(outer context.Context) error {
		campaign, stop := context.WithCancel(outer)
		defer stop()
		defer context.AfterFunc(ctx, stop)()
		return election.Run(campaign)
	}
	return runAround(ctx, controller.Run, []func(context.Context) error{campaignUntilSignal, func(ctx context.Context) error {
		return health.ListenAndServe(ctx, f.adminListen, health.Probes(controller.Healthy, controller.Ready, metrics.GatewayAPIRegistry), log)
	}})
}
