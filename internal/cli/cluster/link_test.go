package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/report"
)

func TestOnlyTheSelectedTCPPortsAreLinked(t *testing.T) {
	g, _ := installed(&corev1.Service{ObjectMeta: named("dns"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{
		{Name: "udp", Port: 53, Protocol: corev1.ProtocolUDP}, {Name: "tcp", Port: 53, Protocol: corev1.ProtocolTCP},
		{Name: "metrics", Port: 9153, Protocol: corev1.ProtocolTCP},
	}}})
	dns := types.NamespacedName{Namespace: "gate", Name: "dns"}
	for _, c := range []struct {
		only      []string
		want, err string
		warnings  int
	}{
		{nil, "tcp metrics", "", 1},
		{[]string{"metrics"}, "metrics", "", 0},
		{[]string{"53"}, "tcp", "", 1},
		{[]string{"tcp", "udp"}, "", "has no TCP port udp", 1},
	} {
		warnings := 0
		export, err := g.Export(t.Context(), dns, c.only, func(string, ...any) { warnings++ })
		assertError(t, err, c.err)
		var names []string
		for _, port := range export.Ports {
			names = append(names, port.Name)
		}
		if strings.Join(names, " ") != c.want || warnings != c.warnings {
			t.Errorf("%q: got %q and %d warnings", c.only, names, warnings)
		}
	}
}

func TestAServiceBelongsToTheGatewayWhoseLabelsItHas(t *testing.T) {
	labelledBy := func(name, gateway string) *corev1.Service {
		service := &corev1.Service{ObjectMeta: named(name)}
		service.Labels = discovery.Labels(types.NamespacedName{Namespace: "gate", Name: gateway})
		return service
	}
	g, _ := installed(labelledBy("ours", "postern"), labelledBy("theirs", "other"))
	for name, want := range map[string]Owner{"ours": ThisGateway, "theirs": SomeoneElse, "missing": Nobody} {
		if got, err := g.OwnerOf(t.Context(), types.NamespacedName{Namespace: "gate", Name: name}); got != want || err != nil {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestOnlyTheLinkToTheGivenPeerIsChecked(t *testing.T) {
	r := Replica{Report: enforcing("one", "5")}
	r.Links = []report.Link{{Peer: "ssh://u@up:22", Up: true}, {Peer: "ssh://u@down:22", Error: "refused"}}
	s := Snapshot{Replicas: []Replica{r}}
	assertError(t, s.CheckLink("u", "up:22"), "")
	assertError(t, s.CheckLink("u", "down:22"), "one: ssh://u@down:22: refused")
}
