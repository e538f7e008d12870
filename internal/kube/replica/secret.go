package replica

import (
	"context"
	"errors"
	"fmt"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/postern-dev/postern/internal/dataplane/identity"
	"github.com/postern-dev/postern/internal/kube/apply"
	"github.com/postern-dev/postern/internal/retry"
)

// SecretName returns the name of the Secret that holds a gateway's keys.
func SecretName(serviceName string) string { return serviceName + "-identity" }

// LoadIdentity reads the shared keys, and generates any that are missing. It waits for the API server, and fails only if a key
// cannot be parsed or ctx ends.
func LoadIdentity(ctx context.Context, secrets typedcorev1.SecretInterface, name string, log logr.Logger) (identity.Identity, error) {
	var logLimit retry.LogLimiter
	for backoff := (retry.Backoff{}); ; {
		id, err := loadOnce(ctx, secrets, name)
		switch {
		case err == nil:
			return id, nil
		case errors.As(err, new(identity.EntryError)):
			return id, fmt.Errorf("the Secret %s: %w (fix it, or remove it so that a new key is generated)", name, err)
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || ctx.Err() != nil: // another replica was first
		case logLimit.Allow(err):
			log.Error(err, "cannot load the gateway's keys, so it is not serving yet (the manifests create the Secret; or give --identity)",
				"secret", name)
		}
		if !backoff.Wait(ctx) {
			return id, ctx.Err()
		}
	}
}

func loadOnce(ctx context.Context, secrets typedcorev1.SecretInterface, name string) (id identity.Identity, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	initial := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, _, err = apply.Upsert(ctx, secrets, initial, func(secret *corev1.Secret, _ bool) (err error) {
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		id, _, err = identity.FromEntries(secret.Data)
		return err
	})
	return id, err
}
