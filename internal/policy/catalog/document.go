package catalog

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// DocumentOf returns what parsers see of a ConfigMap. One that is being deleted
// is empty, whatever finalizer keeps it around.
func DocumentOf(cm *corev1.ConfigMap) configmap.Document {
	doc := configmap.Document{Name: cm.Name, Labels: cm.Labels}
	if cm.DeletionTimestamp != nil {
		return doc
	}
	for key, text := range cm.Data {
		doc.Values = append(doc.Values, configmap.Value{Key: key, Text: text})
	}
	for key, content := range cm.BinaryData {
		doc.Values = append(doc.Values, configmap.Value{Key: key, Text: string(content), Binary: true})
	}
	slices.SortFunc(doc.Values, func(a, b configmap.Value) int { return cmp.Compare(a.Key, b.Key) })
	return doc
}
