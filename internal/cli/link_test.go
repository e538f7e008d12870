package cli

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestALinkIsWrittenOnBothSidesAndUndone(t *testing.T) {
	postgres := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "postgres", Namespace: "db"},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "pg", Port: 5432, Protocol: corev1.ProtocolTCP}}},
	}
	east, west := newSite(t, "east", replica(0), postgres), newSite(t, "west", replica(0))
	link := Link{
		From:      LinkSide{Cluster: east.cluster, Context: "east", Address: "east.example.com:22"},
		To:        LinkSide{Cluster: west.cluster, Context: "west"},
		FirstPort: 10001,
	}
	assertFails(t, link.Run(t.Context(), east.console(""), "postgress.db"), `Service "postgress" not found (did you mean postgres.db?)`)

	succeed(t, link.Run(t.Context(), east.console(""), "postgres.db"))
	east.assertConfigMaps(2)
	west.assertConfigMaps(2)

	link.Undo = true
	succeed(t, link.Run(t.Context(), east.console(""), "postgres.db"))
	east.assertConfigMaps(0)
	west.assertConfigMaps(0)
}
