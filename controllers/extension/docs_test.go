package extension_test

import (
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

func TestTheDocumentedExampleIsTheOneThatCompiles(t *testing.T) {
	_, shown, _ := strings.Cut(testbed.ReadFile(t, testbed.RepoPath("docs", "extensions.md")), "```go\n")
	shown, _, _ = strings.Cut(shown, "```")
	if compiled := strings.ReplaceAll(testbed.ReadFile(t, "example_test.go"), "\n\t", "\n"); !strings.Contains(compiled, "{\n"+shown+"}") {
		t.Error("docs/extensions.md differs from example_test.go")
	}
}
