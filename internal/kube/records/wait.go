package records

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/util/resourceversion"
)

// WaitUntil checks a condition after each change of the records is in force. It reports false if ctx ends first.
func (s *Store) WaitUntil(ctx context.Context, holds func() bool) bool {
	for {
		changed := s.changes.Next()
		if holds() {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// WaitForReplicas waits until every replica reports that it enforces a state of a record, and returns those that have not when ctx ends.
// Replicas report only the changes that end a record or answer a request.
func (s *Store) WaitForReplicas(ctx context.Context, held *Held) (behind []string) {
	s.WaitUntil(ctx, func() bool {
		behind = nil
		for pod, version := range s.conf.Enforced.Get() {
			if order, err := resourceversion.CompareResourceVersion(version, held.Version); err != nil || order < 0 {
				behind = append(behind, pod)
			}
		}
		return behind == nil
	})
	slices.Sort(behind)
	return behind
}
