package clusters

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestAClusterIPReachesTheFarBackendUntilItsGrantIsUnlabelled(t *testing.T) {
	t.Parallel()
	p := newPair(t, 1)
	must(t, p.west.client.echo(p.west.backend.Addr))
	if p.east.client.echo(p.west.backend.Addr) == nil || p.west.client.echo(p.east.backend.Addr) == nil {
		t.Fatal("the clusters reach each other's pods without postern")
	}
	toDB, toAPI := p.west.client.waitOpen(p.db), p.east.client.waitOpen(p.api)
	atDB, atAPI := p.east.backend.Last(), p.west.backend.Last()
	unlabel := func(cm *corev1.ConfigMap) { delete(cm.Labels, testbed.LabelKey) }

	p.east.ns.Edit(t, "west-db", unlabel)
	_ = atDB.WaitEnded() // a reset or a clean end will do
	toDB.WaitClosed()
	if p.west.client.echo(p.db) == nil {
		t.Error("west still reaches db")
	}
	toAPI.AssertAlive() // on the same link

	p.east.ns.Edit(t, "west-api", unlabel)
	_ = atAPI.WaitEnded()
	toAPI.WaitClosed()
	if p.east.client.echo(p.api) == nil {
		t.Error("east still reaches api")
	}

	p.east.ns.Edit(t, "west-api", func(cm *corev1.ConfigMap) { cm.Labels = map[string]string{testbed.LabelKey: "allows"} })
	p.east.client.waitOpen(p.api)
}
