package lint

import (
	"testing"
	"time"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/yamltree"
)

func FuzzAssertionsNeverPassUnchecked(f *testing.F) {
	for _, seed := range []string{
		"- {user: alice, deny: [db:1, 'unix:///a'], from: 192.0.2.1, at: 2027-01-01T00:00Z, resolves_to: [10.0.0.1]}",
		"user: alice\naction: listen\ndeny: ':9000'\n---\nuser: bob\nallow: db:1", "- {user: alice, alow: [db:1]}", "[]",
	} {
		f.Add(seed)
	}
	nobody := catalog.FromConfigMaps(nil, configmap.Settings{LabelKey: configmap.DefaultLabelKey, SocketDir: configmap.DefaultSocketDir})
	f.Fuzz(func(t *testing.T, text string) {
		count, problems := Assert(nobody, "fuzzed", text, catalog.Question{Action: access.Dial, At: time.Unix(0, 0)})
		if configmap.Invalid(problems) {
			return
		}
		denials := 0
		documents, _ := yamltree.Parse(text)
		for _, document := range documents {
			for _, item := range document.Elements() {
				if denials += len(item.Get("deny").Elements()); len(item.Get("allow").Elements()) > 0 {
					t.Fatal("an allow passes where nothing is granted")
				}
			}
		}
		if count == 0 || count != denials {
			t.Fatalf("it passes after checking %d of %d assertions", count, denials)
		}
	})
}
