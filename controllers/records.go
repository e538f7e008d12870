package controllers

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/approval"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/kube/records"
	"github.com/postern-dev/postern/internal/kube/replica"
	"github.com/postern-dev/postern/internal/kube/report"
	"github.com/postern-dev/postern/internal/latest"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/signin"
	"github.com/postern-dev/postern/reload"
)

// RecordControllerConfig configures a RecordController.
type RecordControllerConfig struct {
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

	// ApprovalWebhookFile, if set, holds the URL to which each request for approval is posted.
	ApprovalWebhookFile string
	// ReplicaName is the source of the Events of requests.
	ReplicaName string

	// Team says whether this replica leads, Enforced which records each replica has, and Issuers gets their state. They are for postern run;
	// other programs leave them nil.
	Team     *latest.Value[replica.Team]
	Enforced *latest.Value[map[string]string]
	Issuers  *latest.Value[[]report.Issuer]
}

// A RecordController follows what the gateway stores by itself: sign-ins and requests for approval. On the leader it also refreshes,
// announces and deletes them. Give it to the RuntimeController, which lets users sign in and ask through it.
type RecordController struct {
	records    *records.Store
	signIns    *signin.Service
	approvals  *approval.Service
	loadSecret func(context.Context) ([]byte, error)
}

// NewRecordController returns a controller, and makes the Store wait for it.
func NewRecordController(conf *RecordControllerConfig) *RecordController {
	state, team := stateOf(conf.Store), cmp.Or(conf.Team, new(latest.Value[replica.Team]))
	leads := func() bool { return !team.Get().Follower }
	storage := records.Config{
		Folder: conf.StateDir, ServiceName: cmp.Or(conf.ServiceName, configmap.DefaultServiceName),
		State: state, Log: conf.Logger, Enforced: conf.Enforced,
	}
	signIns := signin.Config{
		State: state, Log: conf.Logger, Leads: leads, Issuers: cmp.Or(conf.Issuers, new(latest.Value[[]report.Issuer])),
		ClientSecrets: conf.ClientSecrets, Refresh: conf.Refresh, Grace: conf.Grace, MaxPerUser: conf.MaxPerUser,
	}
	approvals := approval.Config{State: state, Log: conf.Logger, Leads: leads, WebhookFile: conf.ApprovalWebhookFile}
	if clientset := conf.Clientset; clientset != nil {
		storage.Leases = clientset.CoordinationV1().Leases(conf.Namespace)
		signIns.OwnCluster = func(ctx context.Context, path string) ([]byte, error) {
			return clientset.CoreV1().RESTClient().Get().AbsPath(path).DoRaw(ctx)
		}
		approvals.RecordEvent = requestEvents(clientset, conf.Namespace, conf.ReplicaName)
	}
	store := records.New(storage)
	signIns.Records, approvals.Records = store, store
	return &RecordController{records: store, signIns: signin.New(signIns), approvals: approval.New(approvals), loadSecret: conf.LoadSecret}
}

// requestEvents returns a function that records a request as an Event of the ConfigMap that offers its target.
func requestEvents(clientset kubernetes.Interface, namespace, replicaName string) func(context.Context, string, string) error {
	return func(ctx context.Context, configMap, message string) error {
		about, err := apply.FindConfigMap(ctx, clientset, types.NamespacedName{Namespace: namespace, Name: configMap}, "")
		if about == nil {
			return err
		}
		event := apply.Event{Kind: "ConfigMap", Type: corev1.EventTypeNormal, Reason: "AccessRequested", Message: message}
		return apply.CreateEvent(ctx, clientset, replicaName, about, event)
	}
}

// Run works until ctx ends. It fails only if it cannot get its secret.
func (c *RecordController) Run(ctx context.Context) error {
	if c.loadSecret == nil {
		return errors.New("a RecordController needs LoadSecret")
	}
	secret, err := c.loadSecret(ctx)
	if ctx.Err() != nil {
		return nil // being stopped while waiting for the secret is not an error
	}
	if err != nil {
		return err
	}
	key, err := record.NewKey(secret)
	if err != nil {
		return err
	}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { c.signIns.Run(ctx) })
	wg.Go(func() { c.approvals.Run(ctx) })
	c.records.Run(ctx, key)
	return nil
}
