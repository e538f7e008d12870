package netpol

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func FuzzAnnotationsGiveOnlySettingsThatAPolicyCanHold(f *testing.F) {
	keys := []string{namespacesAnnotation, enableAnnotation, aliasAnnotation, worldAnnotation}
	f.Add(uint8(0), `["team=shop,tier notin (a,b),!old", {matchLabels: {a: true}}]`)
	f.Add(uint8(0), "matchExpressions: [{key: a, operator: Exists}]")
	f.Add(uint8(0), "n>1")
	f.Add(uint8(1), " Yes")
	f.Add(uint8(2), "web")
	f.Add(uint8(3), `["http", 443]`)
	f.Fuzz(func(t *testing.T, key uint8, text string) {
		service := &corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}, {Port: 443}}}}
		service.Annotations = map[string]string{keys[int(key)%len(keys)]: text}
		s, err := readSettings(service)
		if err != nil {
			return
		}
		for _, selector := range s.Namespaces {
			if _, err := metav1.LabelSelectorAsSelector(&selector); err != nil {
				t.Fatalf("accepted %v: %v", selector, err)
			}
		}
		for _, port := range s.WorldPorts {
			if port != "http" && port != "80" && port != "443" {
				t.Fatalf("accepted the port %q", port)
			}
		}
		if s.Alias != "" && validation.IsDNS1123Label(s.Alias) != nil {
			t.Fatalf("accepted the alias %q", s.Alias)
		}
		var again settings
		stored, _ := json.Marshal(s)
		err = json.Unmarshal(stored, &again)
		if restored, _ := json.Marshal(again); err != nil || string(restored) != string(stored) {
			t.Fatalf("%s reads back as %s (%v)", stored, restored, err)
		}
	})
}
