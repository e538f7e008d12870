package catalog

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// DocumentOf returns what parsers see of a ConfigMap. One that is being deleted
// is empty, whatever finalizer keeps it around.
func DocumentOf(cm *corev1.ConfigMap) configmap.Document {
	doc := configmap.Document{Name: cm.Name, Labels: cm.Labels}
	if cm.DeletionTimestamp != nil {
		return doc
	}
	doc.Claim, doc.Writers = configmap.ClaimIn(cm.Annotations), writersOf(cm)
	for key, text := range cm.Data {
		doc.Values = append(doc.Values, configmap.Value{Key: key, Text: text})
	}
	for key, content := range cm.BinaryData {
		doc.Values = append(doc.Values, configmap.Value{Key: key, Text: string(content), Binary: true})
	}
	slices.SortFunc(doc.Values, func(a, b configmap.Value) int { return cmp.Compare(a.Key, b.Key) })
	return doc
}

func writersOf(object metav1.Object) (writers []configmap.Writer) {
	for _, entry := range object.GetManagedFields() {
		if entry.FieldsV1 != nil && entry.Subresource == "" {
			written := cmp.Or(entry.Time, &metav1.Time{}).Time
			writers = append(writers, configmap.Writer{Manager: entry.Manager, Time: written, Fields: entry.FieldsV1.GetRawBytes()})
		}
	}
	return writers
}

// labelWriters returns the field manager of each label that has one.
func labelWriters(object metav1.Object) (managers map[string]string) {
	writers := writersOf(object)
	slices.SortStableFunc(writers, func(a, b configmap.Writer) int { return a.Time.Compare(b.Time) })
	for _, w := range writers {
		for _, key := range w.Owned().Labels {
			if managers == nil {
				managers = map[string]string{}
			}
			managers[key] = w.Manager
		}
	}
	return managers
}
