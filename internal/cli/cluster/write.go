package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/record"
	"github.com/postern-dev/postern/internal/retry"
)

// Versions has, for each kind, the resourceVersion that a replica must reach.
type Versions map[configmap.Kind]string

// Outdated reports whether a write failed because of a concurrent write.
func Outdated(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// Write makes one change, unless the ConfigMap has changed since it was read. It records the claim on the ConfigMap.
func (g *Installation) Write(ctx context.Context, change edit.Change, claim configmap.Claim, versions Versions) error {
	client, verb := g.Clientset.CoreV1().ConfigMaps(g.Namespace), "update"
	var written *corev1.ConfigMap
	var err error
	switch {
	case change.Was == nil:
		verb = "create"
		written, err = client.Create(ctx, g.withClaim(nil, change.Now, claim), metav1.CreateOptions{FieldManager: configmap.FieldManager})
	case change.Now != nil:
		written, err = client.Update(ctx, g.withClaim(change.Was, change.Now, claim), updateOptions)
	default: // a deletion returns no version to wait for, so the label is removed first
		unlabelled := g.empty(ctx, change.Was, claim).DeepCopy()
		delete(unlabelled.Labels, g.LabelKey)
		written, err = client.Update(ctx, unlabelled, updateOptions)
	}
	switch label, labelled := cmp.Or(change.Now, change.Was).Labels[g.LabelKey]; {
	case !labelled: // the gateway does not watch it, so there is no event to wait for
	case err == nil:
		versions[configmap.KindOf(label)] = written.ResourceVersion
	default: // someone else may have made the change, later than the recorded version
		delete(versions, configmap.KindOf(label))
	}
	if err == nil && change.Now == nil {
		verb = "delete"
		err = client.Delete(ctx, written.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &written.UID}})
	}
	if err == nil || change.Now == nil && apierrors.IsNotFound(err) {
		return nil
	}
	if change.Was == nil && apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no %s (check -n and --context)", g.Where())
	}
	return listwatch.Explain(verb, "the ConfigMap "+change.Name()+" in "+g.Where(), err)
}

// mark records a version for each kind that had no write, so that a wait also covers the writes of earlier commands. It creates and
// deletes an empty ConfigMap, which has no effect on a gateway but passes through its watch.
func (g *Installation) mark(ctx context.Context, versions Versions, kinds []configmap.Kind) error {
	client := g.Clientset.CoreV1().ConfigMaps(g.Namespace)
	for _, kind := range kinds {
		if versions[kind] != "" {
			continue
		}
		meta := metav1.ObjectMeta{GenerateName: "postern-wait-", Labels: map[string]string{g.LabelKey: string(kind)}}
		if marker, err := client.Create(ctx, &corev1.ConfigMap{ObjectMeta: meta}, metav1.CreateOptions{}); err == nil {
			versions[kind] = marker.ResourceVersion
			_ = client.Delete(ctx, marker.Name, metav1.DeleteOptions{}) // a leftover is harmless
			continue
		}
		// Replicas also reach a list's version, but only with their next bookmark.
		list, err := client.List(ctx, metav1.ListOptions{Limit: 1})
		if err != nil {
			return listwatch.Explain("list", "configmaps", err)
		}
		versions[kind] = list.ResourceVersion
	}
	return nil
}

// Wait returns the replicas once each has enforced the versions, and all earlier writes of the kinds. Otherwise its error names the
// replicas that are behind. It gives up at the timeout, or as soon as all of those have stopped reporting.
func (g *Installation) Wait(ctx context.Context, versions Versions, timeout time.Duration, kinds ...configmap.Kind) ([]Replica, error) {
	const interval, clockSkew = 50 * time.Millisecond, 2 * time.Second
	if err := g.mark(ctx, versions, kinds); err != nil {
		return nil, err
	}
	for began := time.Now(); ; {
		replicas, err := g.Replicas(ctx)
		giveUp := apierrors.IsForbidden(err)
		if err == nil && len(replicas) == 0 {
			return nil, g.NoReplica()
		} else if err == nil {
			if giveUp, err = checkVersions(replicas, versions); err == nil {
				return replicas, nil
			}
			giveUp = giveUp && time.Since(began) > clockSkew
		}
		if giveUp || time.Since(began) > timeout || !retry.Sleep(ctx, interval) {
			return nil, err
		}
	}
}

// checkVersions returns an error that names the replicas which are behind, and whether all of them have stopped reporting.
func checkVersions(replicas []Replica, versions Versions) (allExpired bool, err error) {
	var lines []string
	allExpired = true
	for _, r := range replicas {
		for _, kind := range slices.Sorted(maps.Keys(versions)) {
			if kind == record.FeedName && r.predatesSignIns() || kind == configmap.Peer && r.Working() && r.predatesPeers() {
				continue
			}
			if !r.Enforces(kind, versions[kind]) {
				behind := fmt.Sprintf("it has %s up to version %s, and the change is %s", kind, cmp.Or(r.Enforced[kind], "none"), versions[kind])
				lines = append(lines, fmt.Sprintf("replica %s has not enforced it: %s", r.Pod, cmp.Or(r.Error, behind+r.brokenWatch(kind))))
				allExpired = allExpired && !r.Working()
				break
			}
		}
	}
	if lines == nil {
		return false, nil
	}
	return allExpired, errors.New(strings.Join(lines, "; "))
}
