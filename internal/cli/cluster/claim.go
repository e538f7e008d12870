package cluster

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// callerTimeout is short, because a revocation waits for the answer.
const callerTimeout = 2 * time.Second

// Caller returns the name under which the API server knows this client.
func (g *Installation) Caller(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callerTimeout)
	defer cancel()
	reviews := g.Clientset.AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("the API server did not say who you are: %w", err)
	}
	return review.Status.UserInfo.Username, nil
}

// withClaim returns a copy of now that carries a claim for the edit from was, which may be nil.
func (g *Installation) withClaim(was, now *corev1.ConfigMap, claim configmap.Claim) *corev1.ConfigMap {
	var before configmap.Document
	if was != nil && was.Labels[g.LabelKey] == now.Labels[g.LabelKey] { // otherwise it is new to the watch of its kind
		before = catalog.DocumentOf(was)
	}
	claim.Edit = configmap.EditBetween(before, catalog.DocumentOf(now))
	now = now.DeepCopy()
	now.Annotations = claim.Annotate(now.Annotations)
	return now
}

// empty removes the data of a ConfigMap that is to be deleted, which ends its effect. A watch shows a ConfigMap as it was before its
// deletion or its unlabelling, so only such a write can carry the claim. If it fails, as for an immutable ConfigMap, empty returns cm.
func (g *Installation) empty(ctx context.Context, cm *corev1.ConfigMap, claim configmap.Claim) *corev1.ConfigMap {
	if _, labelled := cm.Labels[g.LabelKey]; !labelled {
		return cm
	}
	emptied := g.withClaim(cm, &corev1.ConfigMap{ObjectMeta: cm.ObjectMeta}, claim)
	written, err := g.Clientset.CoreV1().ConfigMaps(g.Namespace).Update(ctx, emptied, updateOptions)
	if err != nil {
		return cm
	}
	return written
}

var updateOptions = metav1.UpdateOptions{FieldManager: configmap.FieldManager}
