package controllers_test

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"log"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/postern-dev/postern/controllers"
	"github.com/postern-dev/postern/reload"
)

// A gateway inside another program: three controllers, one Store, one errgroup.
func Example() {
	_, private, _ := ed25519.GenerateKey(nil)
	key, _ := ssh.NewSignerFromKey(private) // stands in for both the host's key and alice's
	meta := func(name, kind string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Namespace: "postern", Labels: map[string]string{"postern.dev/config": kind}}
	}
	grant := &corev1.ConfigMap{ObjectMeta: meta("alice-db", "allows"), Data: map[string]string{"allows": "alice: {dial: [10.0.0.5:5432]}"}}
	clientset := fake.NewClientset(grant, &corev1.ConfigMap{ // a real program uses kubernetes.NewForConfig
		ObjectMeta: meta("alice", "authorized"),
		Data:       map[string]string{"user": "alice", "authorized_keys": string(ssh.MarshalAuthorizedKey(key.PublicKey()))},
	})

	store := reload.NewStore(reload.StoreConfig{})
	allow := controllers.NewAllowController(&controllers.AllowControllerConfig{Namespace: "postern", Clientset: clientset, Store: store})
	authorized := controllers.NewAuthorizedController(&controllers.AuthorizedControllerConfig{
		Namespace: "postern", Clientset: clientset, Store: store,
	})
	gateway := controllers.NewRuntimeController(&controllers.RuntimeControllerConfig{
		Namespace: "postern", Clientset: clientset, Store: store,
		SSHListen: "127.0.0.1:0", HostKeys: []ssh.Signer{key},
	})

	ctx, stop := context.WithCancel(context.Background())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return allow.Run(ctx) })
	group.Go(func() error { return authorized.Run(ctx) })
	group.Go(func() error { return gateway.Run(ctx) })

	request := reload.Request{User: "alice", Key: key.PublicKey(), Dial: "10.0.0.5:5432"}
	decision, _ := store.Decide(ctx, request)
	fmt.Println(decision.Allowed, decision.ConfigMap)

	allow.Del(grant)
	decision, _ = store.Decide(ctx, request)
	fmt.Println(decision.Allowed, decision.Reason)

	stop()
	if err := group.Wait(); err != nil {
		log.Print(err)
	}
	// Output:
	// true alice-db
	// false no grant allows alice to dial there
}
