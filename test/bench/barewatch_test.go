package bench

import (
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/postern-dev/postern/test/testbed"
)

// bareWatch does nothing with an event but note the time. No controller can react sooner.
type bareWatch struct {
	b        *testing.B
	ns       *testbed.Namespace
	arrivals chan arrival
}

type arrival struct {
	event watch.EventType
	at    time.Time
}

// startBareWatch watches the ConfigMaps of a kind from now on, over a connection of its own.
func startBareWatch(b *testing.B, ns *testbed.Namespace, kind string) *bareWatch {
	configMaps := ns.Cluster.Admin.Client(b).CoreV1().ConfigMaps(ns.Name)
	now, err := configMaps.List(b.Context(), metav1.ListOptions{Limit: 1})
	if err != nil {
		b.Fatal(err)
	}
	watcher, err := configMaps.Watch(b.Context(), metav1.ListOptions{
		LabelSelector:   testbed.LabelKey + "=" + kind,
		ResourceVersion: now.ResourceVersion,
	})
	if err != nil {
		b.Fatal(err)
	}
	return newBareWatch(b, ns, watcher)
}

func newBareWatch(b *testing.B, ns *testbed.Namespace, watcher watch.Interface) *bareWatch {
	w := &bareWatch{b: b, ns: ns, arrivals: make(chan arrival)}
	var reader sync.WaitGroup
	b.Cleanup(reader.Wait)
	reader.Go(func() {
		defer watcher.Stop()
		for event := range watcher.ResultChan() {
			select {
			case w.arrivals <- arrival{event.Type, time.Now()}:
			case <-b.Context().Done():
				return
			}
		}
	})
	return w
}

// timedWrite is an update under way. Its event may well arrive before its response.
type timedWrite struct {
	watch   *bareWatch
	began   time.Time
	request errgroup.Group
}

func (w *bareWatch) write(cm *corev1.ConfigMap) *timedWrite {
	return w.start(func() error {
		_, err := w.ns.ConfigMaps().Update(w.b.Context(), cm, metav1.UpdateOptions{})
		return err
	})
}

func (w *bareWatch) start(request func() error) *timedWrite {
	write := &timedWrite{watch: w, began: time.Now()}
	write.request.Go(request)
	return write
}

// waitSeen returns how long the write took to reach the bare watch.
func (w *timedWrite) waitSeen(want watch.EventType) time.Duration {
	var got arrival
	select {
	case got = <-w.watch.arrivals:
	case <-time.After(testbed.Patience):
	}
	if got.event != want {
		w.finish()
		w.watch.b.Fatalf("the bare watch saw %q, want %s", got.event, want)
	}
	return got.at.Sub(w.began)
}

// finish waits for the API server's response.
func (w *timedWrite) finish() {
	if err := w.request.Wait(); err != nil {
		w.watch.b.Fatal(err)
	}
}
