package edit

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

func TestDraftsThatCannotSeeEachOtherUseDistinctNames(t *testing.T) {
	made := map[string]string{}
	record := func(d *Draft) {
		cm := d.Result()[0]
		if other, taken := made[cm.Name]; taken {
			t.Errorf("%s names both %q and %q", cm.Name, other, cm.Data)
		}
		made[cm.Name] = fmt.Sprint(cm.Data)
	}
	for _, name := range []string{"a", "a.b", "a-b", "a+b", "A.b", "group:a", "group-a", "group.a", "group", "facts", "user-facts", "user"} {
		subject, err := access.ParseSubject(name)
		succeed(t, err)
		grants := []Grant{{Action: access.Listen, Targets: []string{":1"}}}
		for _, target := range []string{"c:1", "a.c:1", "b.c:1", "b-c:1", "facts.c:1", "listen:1", "c:1-2", "c-1:2"} {
			grants = append(grants, Grant{Action: access.Dial, Targets: []string{target}},
				Grant{Action: access.Dial, Targets: []string{target}, Expires: noon.Add(time.Hour)})
		}
		if !subject.Group {
			grants = append(grants, Grant{KeyLines: []string{keyLine(1)}})
		}
		for _, grant := range grants {
			d := draftOf()
			grant.Subject = subject
			succeed(t, d.Grant(grant))
			record(d)
		}
		d := draftOf()
		d.Lock(subject)
		record(d)
	}
	for _, name := range []string{"a-keys", "a-b-keys", "group-a-lock", "a-b-c-1", "a-listen-1", "group-a-c-1-temporary"} {
		if made[name] == "" {
			t.Errorf("nothing has the plain name %s", name)
		}
	}
}

func TestConfigMapsUnderTheFirstReleasesNamesAreReused(t *testing.T) {
	user := access.Subject{Name: "a.b"}
	d := draftOf(authorized("a-b-keys", "a.b", "", keyLine(1)+"\n"), allows("a-b-my-db-1", "a.b:\n  dial: [\"my-db:1\"]\n"),
		allows("a-b-lock", "a.b:\n  locked: true\n"))
	succeed(t, d.Grant(Grant{Subject: user, Action: access.Dial, Targets: []string{"my-db:1"}, KeyLines: []string{keyLine(1), keyLine(2)}}))
	d.Lock(user)
	if changes := d.Changes(); len(changes) != 1 || changes[0].Name() != "a-b-keys" {
		t.Errorf("got %v", changes)
	}
}

func TestALinkIsNotMistakenForAnotherOfASimilarName(t *testing.T) {
	first := labelled("link-a-b-c", configmap.Service, map[string]string{
		imports.NameKey: "a-b", imports.NamespaceKey: "c", imports.PortsKey: "[{port: 1, targetPort: 10001}]",
	})
	first.Labels[ruleLinkLabel] = "first"
	settings := defaults
	settings.ImportNamespaces = []string{"*"}
	d := NewDraft([]*corev1.ConfigMap{first}, settings, noon)
	if id := d.RuleLinkID(types.NamespacedName{Name: "a-b", Namespace: "c"}); id != "first" {
		t.Errorf("the first release's link has the ID %q", id)
	}
	other := types.NamespacedName{Name: "a", Namespace: "b-c"}
	if id := d.RuleLinkID(other); id != "" {
		t.Errorf("%s has the ID %q", other, id)
	}
	key, err := access.ParseKeyLine(keyLine(1))
	succeed(t, err)
	east := &Site{Draft: draftOf(), Name: "east", Pins: []string{key.Fingerprint}}
	west := &Site{Draft: d, Name: "west", Pins: []string{"west"}, ClientKeys: []string{keyLine(2)}}
	succeed(t, NewPair(east, west).WriteRuleLink(&RuleLink{
		Import: other, Host: "db", Ports: []discovery.Port{{Name: "db", Port: 1}},
		Route: Route{Dialled: east, Address: "east:22"}, FirstPort: 10001,
	}))
	if d.is[first.Name] != first || d.RuleLinkID(other) == "" {
		t.Errorf("after the second link: %v", d.is)
	}
}
