package testbed

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

// LabelKey is the label that names a ConfigMap's kind.
const LabelKey = "postern.dev/config"

// ConfigMap returns a ConfigMap labelled as kind.
func ConfigMap(name, kind string, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{LabelKey: kind}},
		Data:       data,
	}
}

// Authorized lets user log in by the given lines of an authorized_keys file.
func Authorized(name, user string, lines ...string) *corev1.ConfigMap {
	keys := strings.Join(lines, "\n") + "\n"
	return ConfigMap(name, "authorized", map[string]string{"user": user, "authorized_keys": keys})
}

// Allows holds the YAML made from format and args as its grants.
func Allows(name, format string, args ...any) *corev1.ConfigMap {
	return ConfigMap(name, "allows", map[string]string{"allows": fmt.Sprintf(format, args...)})
}

// Rules holds the YAML made from format and args as its rules.
func Rules(name, format string, args ...any) *corev1.ConfigMap {
	return ConfigMap(name, "rules", map[string]string{"tunnel": fmt.Sprintf(format, args...)})
}

// Manifest returns the objects as YAML, a document for each.
func Manifest(t testing.TB, objects ...*corev1.ConfigMap) string {
	t.Helper()
	documents := make([]string, len(objects))
	for i, object := range objects {
		document, err := yaml.Marshal(object)
		if err != nil {
			t.Fatal(err)
		}
		documents[i] = string(document)
	}
	return strings.Join(documents, "---\n")
}
