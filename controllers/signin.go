package controllers

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/signin"
	"github.com/postern-dev/postern/reload"
)

// SignInControllerConfig configures a SignInController.
type SignInControllerConfig struct {
	// Records are Leases in Namespace or, without a Clientset, files in StateDir.
	Namespace string
	Clientset kubernetes.Interface
	StateDir  string
	// ServiceName starts the names of the records. The default is postern.
	ServiceName string
	Store       *reload.Store
	Logger      logr.Logger

	// LoadSecret returns at least 32 secret bytes that all replicas share, from which the key that seals the records is derived.
	LoadSecret func(context.Context) ([]byte, error)
	// ClientSecrets is a folder with NAME.client_secret, NAME.url and NAME.ca for each issuer whose provider insists on a secret.
	ClientSecrets string
	// Refresh is how often a sign-in is confirmed with its provider, and Grace how long it lasts without that. They default to 5m and 1h.
	Refresh, Grace time.Duration
	// MaxPerUser bounds one user's sign-ins. The default is 500.
	MaxPerUser int

	// Team says whether this replica leads, and Issuers gets their state. They are for postern run; other programs leave them nil.
	Team    *latest.Value[replica.Team]
	Issuers *latest.Value[[]report.Issuer]
}

// A SignInController follows the records of sign-ins and, on the leader, refreshes and deletes them. Give it to the RuntimeController,
// which lets users sign in through it.
type SignInController struct {
	service    *signin.Service
	loadSecret func(context.Context) ([]byte, error)
}

// NewSignInController returns a controller, and makes the Store wait for it.
func NewSignInController(conf *SignInControllerConfig) *SignInController {
	team := cmp.Or(conf.Team, new(latest.Value[replica.Team]))
	c := signin.Config{
		Records: records.Config{Folder: conf.StateDir, ServiceName: cmp.Or(conf.ServiceName, configmap.DefaultServiceName)},
		State:   stateOf(conf.Store), Log: conf.Logger, Leads: func() bool { return !team.Get().Follower },
		Issuers:       cmp.Or(conf.Issuers, new(latest.Value[[]report.Issuer])),
		ClientSecrets: conf.ClientSecrets, Refresh: conf.Refresh, Grace: conf.Grace, MaxPerUser: conf.MaxPerUser,
	}
	if clientset := conf.Clientset; clientset != nil {
		c.Records.Leases = clientset.CoordinationV1().Leases(conf.Namespace)
		c.OwnCluster = func(ctx context.Context, path string) ([]byte, error) {
			return clientset.CoreV1().RESTClient().Get().AbsPath(path).DoRaw(ctx)
		}
	}
	return &SignInController{service: signin.New(c), loadSecret: conf.LoadSecret}
}

// Run works until ctx ends. It fails only if it cannot get its secret.
func (c *SignInController) Run(ctx context.Context) error {
	if c.loadSecret == nil {
		return errors.New("a SignInController needs LoadSecret")
	}
	secret, err := c.loadSecret(ctx)
	if ctx.Err() != nil {
		return nil //nolint:nilerr // being stopped while waiting for the secret is not an error
	}
	if err != nil {
		return err
	}
	key, err := record.NewKey(secret)
	if err != nil {
		return err
	}
	c.service.Run(ctx, key)
	return nil
}
