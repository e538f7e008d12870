package manifest

import (
	"slices"
	"strings"
	"testing"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

func FuzzAFileThatDoesNotParseGrantsNothing(f *testing.F) {
	const grant = "kind: ConfigMap\nmetadata:\n  name: a\n  labels: {postern.dev/config: allows}\n" +
		"data:\n  allows: 'alice: {dial: [db:1], deny: [db:2]}'\n"
	for _, seed := range []string{
		grant, grant + grant, grant + "---\nkind: Secret\n", grant + "[", "\xff\xfea\x00",
		`{"kind": "List", "items": [{"kind": "ConfigMap", "metadata": {"name": "a", "labels": {"postern.dev/config": "authorized"}}, ` +
			`"data": {"user": "a"}, "binaryData": {"k": "AA=="}}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		file := reader.Parse("fuzzed.yaml", content)
		for _, doc := range file.ConfigMaps {
			if doc.Name == "" || !slices.IsSortedFunc(doc.Values, func(a, b configmap.Value) int { return strings.Compare(a.Key, b.Key) }) {
				t.Fatalf("no name, or values out of order: %+v", doc)
			}
			if file.Err == nil {
				continue
			}
			entries, _ := access.ParseAllows(doc, access.AllowsOptions{SocketDir: configmap.DefaultSocketDir})
			authorized, _ := access.ParseAuthorized(doc)
			if len(authorized.Keys) > 0 || slices.ContainsFunc(entries, func(e *access.Entry) bool { return len(e.Dial)+len(e.Listen) > 0 }) {
				t.Fatalf("%+v grants, despite: %v", doc, file.Err)
			}
		}
	})
}
