package netpol

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
)

func named(name string) types.NamespacedName {
	return types.NamespacedName{Namespace: "shop", Name: name}
}

// newService takes annotations as pairs of a key and a value.
func newService(name string, annotations ...string) *corev1.Service {
	service := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Annotations: map[string]string{}},
		Spec: corev1.ServiceSpec{
			Selector: labels.Set{"app": name}, Ports: []corev1.ServicePort{{Name: "http", Port: 80}, {Name: "tls", Port: 443}},
		},
	}
	for pair := range slices.Chunk(annotations, 2) {
		service.Annotations[pair[0]] = pair[1]
	}
	return service
}

func guarded(name string, annotations ...string) *corev1.Service {
	return newService(name, append([]string{enableAnnotation, "true"}, annotations...)...)
}

func with(service *corev1.Service, change func(*corev1.Service)) *corev1.Service {
	change(service)
	return service
}

func newInput(services ...*corev1.Service) Input {
	in := Input{
		Gateway: named("postern"), OpenPorts: []uint16{2222},
		Services: map[types.NamespacedName]*corev1.Service{named("postern"): newService("postern")},
	}
	for _, service := range services {
		in.Services[named(service.Name)] = service
	}
	return in
}

func (in Input) importing(service string, targetPorts ...uint16) Input {
	for _, port := range targetPorts {
		in.Imports = append(in.Imports, discovery.Import{Service: named(service), Ports: []discovery.Port{{Port: 80, TargetPort: port}}})
	}
	return in
}

func (in Input) after(t *testing.T, before Input) Input {
	policies, _, err := Build(before)
	if err != nil {
		t.Fatal(err)
	}
	in.Existing = map[types.NamespacedName]*networkingv1.NetworkPolicy{}
	for _, policy := range policies {
		in.Existing[named(policy.Name)] = policy.NetworkPolicy
	}
	return in
}

// describe gives each ingress rule as "PODS PORTS <- CLIENTS".
func describe(policies []Policy) string {
	var rules []string
	for _, policy := range policies {
		for _, rule := range policy.Spec.Ingress {
			words := []string{policy.Spec.PodSelector.MatchLabels["app"]}
			for _, port := range rule.Ports {
				if port.EndPort != nil {
					words = append(words, fmt.Sprintf("%s-%d", port.Port, *port.EndPort))
				} else if port.Port != nil {
					words = append(words, port.Port.String())
				}
			}
			words = append(words, "<-")
			for _, peer := range rule.From {
				words = append(words, metav1.FormatLabelSelector(peer.PodSelector))
			}
			rules = append(rules, strings.Join(words, " "))
		}
	}
	return strings.NewReplacer("to.postern.dev/", "", "=allowed", "", "app=postern", "gateway").Replace(strings.Join(rules, "; "))
}

func TestServicesAndImportsBecomeRules(t *testing.T) {
	const open, around = "postern 1-65535 <-", "postern 1-99 101-65535 <-"
	noSelector := func(s *corev1.Service) { s.Spec.Selector = nil }
	optedOut := newInput(with(newService("db", enableAnnotation, "false"), noSelector)).importing("db", 100)
	planted := newInput(guarded("db", aliasAnnotation, "?"))
	planted.Existing = map[types.NamespacedName]*networkingv1.NetworkPolicy{{Namespace: "other", Name: "copy"}: {ObjectMeta: metav1.ObjectMeta{
		Namespace: "other", Name: "copy",
		Annotations: map[string]string{settingsAnnotation: `{"shop/db": {"enabled": true, "worldPorts": ["80"]}}`},
	}}}
	unseen := newInput().importing("db", 100).after(t, optedOut)
	unseen.Stale = func(string) bool { return true }
	incomplete := newInput().after(t, newInput().importing("db", 100))
	incomplete.ImportsIncomplete = true
	for name, c := range map[string]struct {
		in           Input
		rules, fault string
	}{
		"a Service with no annotation is left alone": {newInput(newService("db")), open, ""},
		"a Service that is being deleted still serves": {
			newInput(with(guarded("db"), func(s *corev1.Service) { s.DeletionTimestamp = &metav1.Time{} })), open + "; db 80 443 <- gateway db", "",
		},
		"no selector":               {newInput(with(guarded("db"), noSelector)), open, "selects no pods"},
		"no ports":                  {newInput(with(guarded("db"), func(s *corev1.Service) { s.Spec.Ports = nil })), open, "no ports"},
		"the gateway's own Service": {newInput(guarded("postern")), open, "the gateway's pods"},
		"an alias with no guard":    {newInput(newService("db", aliasAnnotation, "all")), open, "no effect"},
		"a label in place of the annotation": {
			newInput(with(newService("db"), func(s *corev1.Service) { s.Labels = labels.Set{enableAnnotation: "true"} })), open, "is a label",
		},
		"an alias cannot borrow a Service's label": {
			newInput(guarded("a", aliasAnnotation, "db"), guarded("db")), open + "; a 80 443 <- gateway a; db 80 443 <- gateway db",
			"is the name of",
		},
		"an alias cannot borrow an import's label": {
			newInput(guarded("a", aliasAnnotation, "db")).importing("db", 100), around + "; postern 100 <- gateway db; a 80 443 <- gateway a",
			"is the name of",
		},
		"a Service can share its label": {
			newInput(guarded("a", aliasAnnotation, "db"), guarded("db", aliasAnnotation, "db")),
			open + "; a 80 443 <- gateway a db; db 80 443 <- gateway db", "",
		},
		"an import cannot borrow a Service's label or settings": {
			newInput(guarded("db", worldAnnotation, "80")).importing("db", 100), around + "; db 80 443 <- gateway db; db 80 <-", "",
		},
		"a first malformed annotation grants nothing": {
			newInput(guarded("db", aliasAnnotation, "?", worldAnnotation, "tls")), open + "; db 80 443 <- gateway db; db 443 <-", aliasAnnotation,
		},
		"a later malformed annotation keeps all the last good ones": {
			newInput(guarded("db", aliasAnnotation, "?", worldAnnotation, "tls")).after(t, newInput(guarded("db", aliasAnnotation, "all"))),
			open + "; db 80 443 <- gateway db all", aliasAnnotation,
		},
		"only a Service's own policy holds its last good annotations": {planted, open + "; db 80 443 <- gateway db", aliasAnnotation},
		"an import that is out of sight keeps its annotations":        {unseen, open, ""},
		"an import that may be missing keeps its port shut":           {incomplete, around, ""},
		"another gateway's import is its own business": {
			newInput(with(guarded("db"), func(s *corev1.Service) {
				s.Spec.Selector, s.Labels = nil, discovery.Labels(named("another"))
			})).importing("db", 100), around, "",
		},
		"an import can opt out": {optedOut, open, ""},
		"an import's annotations go with its Service": {
			newInput().importing("db", 100).after(t, optedOut), around + "; postern 100 <- gateway db", "",
		},
		"an import cannot close the SSH port": {newInput().importing("db", 2222), open + "; postern 2222 <- gateway db", ""},
		"imports at the ends of the range, and close by": {
			newInput().importing("db", 1, 3, 4, 65535), "postern 2 5-65534 <-; postern 1 3 4 65535 <- gateway db", "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			policies, errs, err := Build(c.in)
			if got := describe(policies); err != nil || got != c.rules {
				t.Errorf("got  %s (%v)\nwant %s", got, err, c.rules)
			}
			if (len(errs) > 0) != (c.fault != "") || !strings.Contains(fmt.Sprint(errs), c.fault) {
				t.Errorf("got the faults %v, want %q", errs, c.fault)
			}
		})
	}
}

func TestAShortenedLabelIsNeverThatOfAnotherName(t *testing.T) {
	for label := range clientsOf("shop." + strings.Repeat("a", 63)).MatchLabels {
		// Neither a Service, nor a namespace, nor an alias can hold an underscore.
		if name := strings.TrimPrefix(label, "to.postern.dev/"); len(name) != 63 || !strings.Contains(name, "_") {
			t.Errorf("got %s", label)
		}
	}
}
