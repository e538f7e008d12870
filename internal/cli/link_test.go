package cli

import (
	"testing"
	"time"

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

func TestNoKeyIsDroppedWhileAReplicaDoesNotReport(t *testing.T) {
	silent := replica(time.Hour)
	silent.Name = "two"
	postgres := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "postgres", Namespace: "db"},
		Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 5432, Protocol: corev1.ProtocolTCP}}},
	}
	east, west := newSite(t, "east", replica(0), silent, postgres), newSite(t, "west", replica(0))
	from, to := LinkSide{Cluster: east.cluster, Context: "east", Address: "east:22"}, LinkSide{Cluster: west.cluster, Context: "west"}
	succeed(t, (&Link{From: from, To: to}).Run(t.Context(), east.console(""), "postgres.db"))
	const otherKey = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
	succeed(t, (&Link{From: from, To: to, UpdateKeys: true, NewHostKeys: []string{"-"}}).Run(t.Context(), east.console(otherKey)))

	assertFails(t, (&Link{From: from, To: to, UpdateKeys: true}).Run(t.Context(), east.console("")), "may still use SHA256:")
}
