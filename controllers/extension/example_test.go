package extension_test

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/go-logr/logr/funcr"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/postern-dev/postern/controllers/extension"
)

// This extension publishes the users whose own entry names a target, as facts.POLICY.users.
func Example() {
	cluster, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	controller, err := extension.NewBuilder("granted", extension.Config{
		Clientset: kubernetes.NewForConfigOrDie(cluster),
		Namespace: "postern",
		Logger:    funcr.New(func(_, line string) { log.Print(line) }, funcr.Options{}),
	}).
		For("example.com/policy=granted").
		WithReconciler(func(_ context.Context, r *extension.Request) (extension.Result, error) {
			users, err := extension.Resolve[[]string](r,
				"users.map(u, u.name).filter(name, grants.exists(g, g.subject == name && size(g.dial) > 0))", true)
			if err != nil {
				return extension.Result{}, err
			}
			return extension.Result{}, extension.AddDataTo(r, "users", users)
		}).
		Build()
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := controller.Start(ctx); err != nil {
		log.Print(err)
	}
}
