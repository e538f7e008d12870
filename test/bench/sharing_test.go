package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/test/testbed"
)

// BenchmarkSharing shares many Services over one link, restarts the importer, and then labels and unlabels one more.
// docs/performance.md explains the figures.
func BenchmarkSharing(b *testing.B) {
	for _, size := range []int{10, 1000} {
		runOnce(b, fmt.Sprint("services=", size), func(b *testing.B) figures { return measureSharing(b, size) })
	}
}

func measureSharing(b *testing.B, size int) figures {
	cluster := testbed.StartCluster(b)
	east, west := testbed.NewSite(b, cluster, "east"), testbed.NewSite(b, cluster, "west")
	services := cluster.Client.CoreV1().Services(east.Name)
	var creators errgroup.Group
	creators.SetLimit(16)
	for i := range size + 1 {
		service := testbed.PodService(fmt.Sprint("app-", i), map[string]string{"shared": fmt.Sprint(i < size)}, 7000)
		creators.Go(func() error {
			_, err := services.Create(b.Context(), service, metav1.CreateOptions{})
			return err
		})
	}
	if err := creators.Wait(); err != nil {
		b.Fatal(err)
	}
	west.Dials(east)
	west.Apply(b, testbed.ImportFrom("from-east", east, "*"))
	exporter, importer := east.Start(), west.Start()
	importer.Stderr.WaitFor("the link is up")
	ready := watchReadyImports(b, west.Namespace)

	began := time.Now()
	east.Apply(b, testbed.Allows("for-west", "west: {services: [{namespace: %s, selector: shared=true}]}", east.Name))
	ready.waitFor(size)
	result := figures{"served-s": time.Since(began).Seconds(), "writes": float64(len(west.Log.Writes("services", "endpointslices")))}
	assertAllLeadToTheirOrigins(b, east, west, size)
	result["importer-peak-MiB"] = residentMiB(b, importer.Process, residentPeak)
	result["exporter-peak-MiB"] = residentMiB(b, exporter.Process, residentPeak)

	lastingWrites := func() int {
		return len(slices.DeleteFunc(west.Log.Writes("services", "leases"), func(write string) bool {
			return strings.Contains(write, "leases") && !strings.Contains(write, "-offer-") && !strings.Contains(write, "-import-ports")
		}))
	}
	before, sliceWrites := lastingWrites(), len(west.Log.Writes("endpointslices"))
	importer.Restart()
	assertAllLeadToTheirOrigins(b, east, west, size)
	importer.Stderr.WaitFor("leadership changed", "true")
	time.Sleep(6 * time.Second) // for any write that the restart causes
	result["restart-writes"] = float64(lastingWrites() - before)
	result["restart-slice-writes"] = float64(len(west.Log.Writes("endpointslices")) - sliceWrites)

	appearances, cuts := timeLabels(b, east, west, size)
	result["ready-p50-ms"], result["ready-p99-ms"] = appearances.percentile(50), appearances.percentile(99)
	result["cut-p50-ms"], result["cut/watch"] = cuts.measured.percentile(50), cuts.measured.percentile(50)/cuts.baseline.percentile(50)
	return result
}

func assertAllLeadToTheirOrigins(b *testing.B, east, west *testbed.Site, size int) {
	origins, err := east.Cluster.Client.CoreV1().Services(east.Name).List(b.Context(), metav1.ListOptions{LabelSelector: "shared=true"})
	if err != nil || len(origins.Items) != size {
		b.Fatalf("listing the Services: %v", err)
	}
	for _, origin := range origins.Items {
		stream, backend := openImport(b, west, origin.Name)
		if stream.Close(); backend != origin.Spec.ClusterIP+":7000" {
			b.Fatalf("%s leads to %s", origin.Name, backend)
		}
	}
}

func openImport(b *testing.B, site *testbed.Site, name string) (stream *testbed.Stream, backend string) {
	imported, err := site.Cluster.Client.CoreV1().Services(site.Name).Get(b.Context(), name, metav1.GetOptions{})
	if err != nil {
		b.Fatal(err)
	}
	return testbed.Retry(b, name+" answers", func() (*testbed.Stream, error) {
		stream, backend, err = site.Replicas()[0].Open(b, imported.Spec.Ports[0].TargetPort.IntVal)
		return stream, err
	}), backend
}

// timeLabels shares one more Service and withdraws it, again and again.
func timeLabels(b *testing.B, east, west *testbed.Site, size int) (appearances samples, cuts comparison) {
	const rounds, pause = 40, 250 * time.Millisecond // without a pause, each round would wait for the batching of the one before
	ctx, name, services := b.Context(), fmt.Sprint("app-", size), east.Cluster.Admin.Client(b).CoreV1().Services(east.Name)
	now, err := services.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		b.Fatal(err)
	}
	watcher, err := services.Watch(ctx, metav1.ListOptions{ResourceVersion: now.ResourceVersion})
	if err != nil {
		b.Fatal(err)
	}
	bare, ready := newBareWatch(b, east.Namespace, watcher), watchReadyImports(b, west.Namespace)
	ready.waitFor(size)
	label := func(value bool) *timedWrite {
		time.Sleep(pause)
		return bare.start(func() error {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{"shared":"%t"}}}`, value)
			_, err := east.Cluster.Client.CoreV1().Services(east.Name).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	for range rounds {
		write := label(true)
		write.waitSeen(watch.Modified)
		ready.waitFor(size + 1)
		appearances = append(appearances, time.Since(write.began))
		write.finish()
		stream, _ := openImport(b, west, name)

		write = label(false)
		stream.WaitClosed()
		cuts.add(time.Since(write.began), write.waitSeen(watch.Modified))
		write.finish()
		ready.waitFor(size)
	}
	return appearances, cuts
}
