package netpol

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestAnnotationsAreReadAsPeopleWriteThem(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{enableAnnotation, " True\r\n", ""},
		{aliasAnnotation, "stores\n", "stores"},
		{aliasAnnotation, "", ""},
		{namespacesAnnotation, "", ""},
		{namespacesAnnotation, "[]", ""},
		{namespacesAnnotation, "{}", "<none>"},
		{namespacesAnnotation, "team=shop, env != dev", "env notin (dev),team in (shop)"},
		{namespacesAnnotation, "- a=b\r\n- '!c'\r\n", "a in (b) | !c"},
		{namespacesAnnotation, `[{"matchLabels": {"a": true, "b": 007}}]`, "a=true,b=007"},
		{worldAnnotation, "http, 443", "http | 443"},
		{worldAnnotation, `["http"]`, "http"},
		{worldAnnotation, "- http\n- 443\n", "http | 443"},
	} {
		s, err := readSettings(guarded("db", c.key, c.text))
		read := s.WorldPorts
		for _, selector := range s.Namespaces {
			read = append(read, metav1.FormatLabelSelector(&selector))
		}
		if got := s.Alias + strings.Join(read, " | "); err != nil || got != c.want {
			t.Errorf("%s: %q: got %q and %v, want %q", c.key, c.text, got, err, c.want)
		}
	}
}

func TestAMalformedAnnotationIsExplained(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{enableAnnotation, "", "neither true nor false"},
		{"postern.dev/networkpolicy", "true", "did you mean " + enableAnnotation},
		{"postern.dev/network-policies", "true", "did you mean " + enableAnnotation},
		{aliasAnnotation, "shop.db", "not a name"}, // it would be the label of another namespace's Service
		{namespacesAnnotation, "shop", "kubernetes.io/metadata.name=shop"},
		{namespacesAnnotation, "shop,billing", "kubernetes.io/metadata.name="},
		{namespacesAnnotation, `[""]`, "not a label selector"},
		{namespacesAnnotation, "matchLabels:", "every namespace"},
		{namespacesAnnotation, "team: shop", "unknown field"},
		{namespacesAnnotation, "size>1", "cannot compare"},
		{namespacesAnnotation, "{matchExpressions: [{key: a, operator: Is}]}", "operator"},
		{worldAnnotation, "8080", "the Service's ports"},
	} {
		if _, err := readSettings(guarded("db", c.key, c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %q: got %v, want %q", c.key, c.text, err, c.want)
		}
	}
}
