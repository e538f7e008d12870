package bench

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkOptimisations compares the gateway with a build of it that has one optimisation turned off.
func BenchmarkOptimisations(b *testing.B) {
	compare := func(name string, off sourceEdit, start func(site) route, loads ...load) {
		b.Run(name, func(b *testing.B) {
			binary := off.build(b)
			contest{contenders: []contender{
				{name: "off", peer: true, start: func(s site) route {
					s.binary = binary
					return start(s)
				}},
				{name: "on", start: start},
			}}.run(b, loads...)
		})
	}
	compare("raw-system-calls", sourceEdit{"internal/dataplane/stream/direct_linux.go", "syscall.RawSyscall(", "syscall.Syscall("},
		site.startLink, upload, connections, roundTrips)
	compare("gc-pacing", sourceEdit{"cmd/postern/gc.go", "debug.SetGCPercent(percent)", "debug.SetGCPercent(100)"},
		site.startPlainLink, upload, connections)
	compare("borrowed-stacks", sourceEdit{"internal/dataplane/broker/stacks.go", "s.resume()", "work()"}, site.startStockClient, connections)
}

// A sourceEdit replaces a text in one file of the checkout.
type sourceEdit struct{ file, from, to string }

// build returns a binary that has the edit. It uses an overlay, so the checkout does not change.
func (e sourceEdit) build(b *testing.B) string {
	path := testbed.RepoPath(e.file)
	source := testbed.ReadFile(b, path)
	if strings.Count(source, e.from) != 1 {
		b.Fatalf("%s must contain %q exactly once", e.file, e.from)
	}
	edited := testbed.TempFile(b, "edited.go", strings.Replace(source, e.from, e.to, 1))
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{path: edited}})
	if err != nil {
		b.Fatal(err)
	}
	overlayFile, binary := testbed.TempFile(b, "overlay.json", string(overlay)), filepath.Join(b.TempDir(), "postern")
	cmd := exec.CommandContext(b.Context(), "go", "build", "-overlay", overlayFile, "-o", binary, "./cmd/postern")
	cmd.Dir = testbed.RepoPath()
	if output, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("building with an edit of %s: %v\n%s", e.file, err, output)
	}
	return binary
}
