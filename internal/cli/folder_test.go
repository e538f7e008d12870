package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPruneKeepsTheRestOfAFile(t *testing.T) {
	spell := strings.NewReplacer(
		"HEAD", "kind: ConfigMap\nmetadata: {name: team, labels: {postern.dev/config: allows}}\ndata:",
		"OLD", "a: {dial: [db:1], expires: 2020-01-01T00:00:00Z}", "OTHER", "kind: Secret\nmetadata: {name: team}",
		"JSON", `{"kind": "ConfigMap", "metadata": {"name": "team", "labels": {"postern.dev/config": "allows"}}, "data": {"allows":`,
	).Replace
	const deleted = "deleted"
	for name, c := range map[string]struct{ was, want, failure string }{
		"a block": {
			"# top\nHEAD\n  allows: |-  # note\n     OLD\n     # keep\n\n     b: {dial: [db:1]}\n\n# end\n---\nOTHER\n",
			"# top\nHEAD\n  allows: |-  # note\n     # keep\n\n     b: {dial: [db:1]}\n\n# end\n---\nOTHER\n", "",
		},
		"the only object": {"---\nHEAD\n  allows: |\n    OLD\n", deleted, ""},
		"a middle object": {"OTHER\n---\nHEAD\n  allows: 'OLD'\n# next\n---\nOTHER\n", "OTHER\n# next\n---\nOTHER\n", ""},
		"single quotes":   {"HEAD {allows: '{OLD, b: {locked: true}}'} # é\n", `HEAD {allows: "{b: {locked: true}}\n"} # é` + "\n", ""},
		"JSON":            {`JSON "OLD\nb: {locked: true}\n"}}`, `JSON "b: {locked: true}\n"}}`, ""},
		"a List":          {`{"kind": "List", "items": [JSON "OLD"}}]}`, `{"kind": "List", "items": [JSON ""}}]}`, ""},
		"a folded block":  {"HEAD\n  allows: >\n    {OLD, b: {}}\n", "HEAD\n  allows: >\n    {OLD, b: {}}\n", "by hand"},
	} {
		for variant, save := range map[string]func(string) string{
			"":         spell,
			" Windows": func(text string) string { return "\ufeff" + strings.ReplaceAll(spell(text), "\n", "\r\n") },
		} {
			t.Run(name+variant, func(t *testing.T) {
				s, path := newSite(t, ""), filepath.Join(t.TempDir(), "all.yaml")
				succeed(t, os.WriteFile(path, []byte(save(c.was)), 0o640))
				err := Change{Cluster: s.cluster, Folder: Source{Dir: filepath.Dir(path)}}.Prune(t.Context(), s.console(""))
				if c.failure == "" {
					succeed(t, err)
				} else {
					assertFails(t, err, c.failure)
				}
				got, err := os.ReadFile(path)
				if (c.want == deleted) != os.IsNotExist(err) || c.want != deleted && string(got) != save(c.want) {
					t.Errorf("got %q and %v, want %q", got, err, save(c.want))
				}
				if info, err := os.Stat(path); err == nil && info.Mode() != 0o640 {
					t.Errorf("the mode is now %s", info.Mode())
				}
			})
		}
	}
}
