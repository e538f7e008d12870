package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkFolder times a cut with --dir, from before a file is removed, among few and many files.
func BenchmarkFolder(b *testing.B) {
	var fewest float64
	for _, size := range []int{10, 10_000, 100_000} {
		b.Run(fmt.Sprintf("files=%d", size), func(b *testing.B) {
			key, db := testbed.NewKey(b), testbed.StartBackend(b)
			dir := testbed.NewDir(b, testbed.Authorized("alice-keys", "alice", key.Line))
			for i := range size {
				const manifest = "{kind: ConfigMap, metadata: {name: u%d, labels: {%s: allows}}, data: {allows: 'u%[1]d: {dial: [db:5432]}'}}"
				text := fmt.Appendf(nil, manifest, i, testbed.LabelKey)
				if err := os.WriteFile(filepath.Join(dir.Path, fmt.Sprint(i, ".yaml")), text, 0o600); err != nil {
					b.Fatal(err)
				}
			}
			gateway := testbed.StartGateway(b, "--dir", dir.Path)
			alice := gateway.Login("alice", key)

			var cuts samples
			const cpu = "process_cpu_seconds_total"
			cpuBefore, began := gateway.Metric(cpu), time.Now()
			for b.Loop() {
				dir.Apply(testbed.Allows("alice-db", "alice: {dial: [%s]}", db.Addr))
				stream := alice.Open(db.Addr)
				removed := time.Now()
				dir.Delete("alice-db")
				stream.WaitClosed()
				cuts = append(cuts, time.Since(removed))
			}
			if fewest == 0 {
				fewest = cuts.percentile(50)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(cuts.percentile(50), "cut-p50-ms")
			b.ReportMetric(cuts.percentile(99), "cut-p99-ms")
			b.ReportMetric(cuts.percentile(50)/fewest, "cut/fewest")
			b.ReportMetric((gateway.Metric(cpu)-cpuBefore)/time.Since(began).Seconds(), "cores")
		})
	}
}
