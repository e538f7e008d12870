package listwatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// A server keeps a history of changes, whose positions are their versions. It is a fake because the clock is.
type server struct {
	mu        sync.Mutex
	history   []watch.Event
	watches   []*watch.RaceFreeFakeWatcher
	refusal   error
	listDelay time.Duration
	lists     int
	told      []string // to the handler
}

func (s *server) with(do func()) {
	s.mu.Lock()
	do()
	s.mu.Unlock()
	synctest.Wait()
}

func (s *server) change(how watch.EventType, name string) {
	s.with(func() {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: fmt.Sprint(len(s.history) + 1)}}
		s.history = append(s.history, watch.Event{Type: how, Object: object})
		for _, w := range s.watches {
			w.Action(how, object)
		}
	})
}

func (s *server) endWatches() {
	s.with(func() {
		for _, w := range s.watches {
			w.Stop()
		}
	})
}

func (s *server) List(ctx context.Context, options metav1.ListOptions) (*corev1.ConfigMapList, error) {
	s.mu.Lock()
	list := &corev1.ConfigMapList{ListMeta: metav1.ListMeta{ResourceVersion: fmt.Sprint(len(s.history))}}
	refusal, delay := s.refusal, s.listDelay
	if options.FieldSelector == "" {
		s.lists++
		for _, event := range s.history {
			object := event.Object.(*corev1.ConfigMap)
			list.Items = slices.DeleteFunc(list.Items, func(item corev1.ConfigMap) bool { return item.Name == object.Name })
			if event.Type != watch.Deleted {
				list.Items = append(list.Items, *object)
			}
		}
	}
	s.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	return list, refusal
}

func (s *server) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refusal != nil {
		return nil, s.refusal
	}
	w := watch.NewRaceFreeFake()
	from, _ := strconv.Atoi(options.ResourceVersion)
	for _, event := range s.history[min(from, len(s.history)):] {
		w.Action(event.Type, event.Object)
	}
	s.watches = append(s.watches, w)
	time.AfterFunc(time.Duration(*options.TimeoutSeconds)*time.Second, w.Stop)
	return w, nil
}

func (s *server) tell(words ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.told = append(s.told, strings.Join(words, " "))
}

func (s *server) Listing()        {}
func (s *server) Progress(string) {}
func (s *server) Replace(names []string, version string) {
	s.tell("replace", strings.Join(names, ","), version)
}
func (s *server) Update(name, version string) { s.tell("update", name, version) }
func (s *server) Delete(name, version string) { s.tell("delete", name, version) }
func (s *server) Broken(err error) {
	if errors.Is(err, ErrSilent) {
		s.tell("silent")
	} else {
		s.tell("broken")
	}
}

// expect compares what the handler was told since the last call. Repeats of "broken" count once.
func (s *server) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	var got []string
	for i, told := range s.told {
		if i == 0 || told != "broken" || s.told[i-1] != told {
			got = append(got, told)
		}
	}
	if s.told = nil; !slices.Equal(got, want) {
		t.Errorf("the handler was told %q, want %q", got, want)
	}
}

// following runs a test on a Watcher that has listed the ConfigMaps a and b, and has watched them for a second.
func following(t *testing.T, test func(t *testing.T, s *server, relist chan<- struct{})) {
	synctest.Test(t, func(t *testing.T) {
		s, relist := &server{}, make(chan struct{}, 1)
		s.change(watch.Added, "a")
		s.change(watch.Added, "b")
		go Watcher[*corev1.ConfigMap, *corev1.ConfigMapList, string]{
			Client: s, Selector: labels.Everything(), Convert: (*corev1.ConfigMap).GetName, Relist: relist,
		}.Run(t.Context(), s)
		time.Sleep(time.Second)
		s.expect(t, "replace a,b 2")
		test(t, s, relist)
	})
}

var errTooMany = apierrors.NewTooManyRequests("later", 0)

func TestEachChangeIsDeliveredOnceWhileWatchesOverlap(t *testing.T) {
	following(t, func(t *testing.T, s *server, _ chan<- struct{}) {
		for version := 3; version < 100; version++ {
			time.Sleep(time.Second)
			s.change(watch.Modified, "a")
			s.expect(t, fmt.Sprint("update a ", version))
		}
		s.with(func() {
			if open := slices.DeleteFunc(s.watches, (*watch.RaceFreeFakeWatcher).IsStopped); len(open) > 2 {
				t.Errorf("%d watches are open", len(open))
			}
		})
	})
}

func TestAThrottledWatcherKeepsItsWatchUntilItIsSilentForTooLong(t *testing.T) {
	following(t, func(t *testing.T, s *server, relist chan<- struct{}) {
		s.with(func() { s.refusal = errTooMany })
		time.Sleep(time.Minute)
		relist <- struct{}{}
		time.Sleep(20 * time.Second)
		s.change(watch.Deleted, "a")
		s.expect(t, "delete a 3")
		time.Sleep(longestSilence + 10*time.Second)
		s.expect(t, "broken")
		s.change(watch.Deleted, "b")
		s.with(func() { s.refusal = nil })
		time.Sleep(10 * time.Second)
		s.expect(t, "delete b 4", "replace  4")
	})
}

func TestAWatchThatIsClosedIsResumedWithoutAList(t *testing.T) {
	following(t, func(t *testing.T, s *server, _ chan<- struct{}) {
		for range 30 {
			s.endWatches()
			time.Sleep(time.Second)
		}
		s.change(watch.Deleted, "a")
		s.expect(t, "delete a 3")
	})
}

func TestAWatchIsNotResumedOnARestoredServer(t *testing.T) {
	following(t, func(t *testing.T, s *server, _ chan<- struct{}) {
		s.with(func() { s.history = s.history[:1] })
		s.endWatches()
		time.Sleep(time.Second)
		s.change(watch.Deleted, "a")
		s.expect(t, "broken", "replace a 1", "delete a 2")
	})
}

func TestAWatchThatCannotBeResumedQuicklyIsBroken(t *testing.T) {
	following(t, func(t *testing.T, s *server, _ chan<- struct{}) {
		s.with(func() { s.listDelay = 10 * time.Second })
		s.endWatches()
		time.Sleep(resumeTimeout)
		s.expect(t, "broken")
	})
}

func TestAStalledWatchIsReplacedAtTheNextHeartbeat(t *testing.T) {
	following(t, func(t *testing.T, s *server, _ chan<- struct{}) {
		s.with(func() { s.watches = nil })
		s.change(watch.Deleted, "a")
		time.Sleep(20 * time.Second)
		s.change(watch.Deleted, "b")
		s.expect(t, "delete a 3", "delete b 4")
	})
}

func TestASlowListNeitherDelaysNorUndoesAChange(t *testing.T) {
	following(t, func(t *testing.T, s *server, relist chan<- struct{}) {
		s.with(func() { s.listDelay = 10 * time.Second })
		relist <- struct{}{}
		synctest.Wait()
		s.change(watch.Deleted, "a")
		s.change(watch.Added, "c")
		s.expect(t, "delete a 3", "update c 4")
		time.Sleep(10 * time.Second)
		s.expect(t, "replace b,c 4")
	})
}

func TestAnOverloadedServerIsRetriedSlowlyAndAnUnreachableOneQuickly(t *testing.T) {
	for name, c := range map[string]struct {
		refusal     error
		delay       time.Duration
		least, most int
	}{
		"failing slowly": {apierrors.NewInternalError(errors.New("etcd")), 6 * time.Second, 35, 52},
		"throttling":     {errTooMany, 0, 60, 115},
		"away":           {errors.New("connection refused"), 0, 400, 810},
	} {
		following(t, func(t *testing.T, s *server, _ chan<- struct{}) {
			s.with(func() { s.refusal, s.listDelay = c.refusal, c.delay })
			s.endWatches()
			time.Sleep(10 * time.Minute)
			s.with(func() {
				if s.lists < c.least || s.lists > c.most {
					t.Errorf("%s: %d lists in ten minutes", name, s.lists)
				}
			})
		})
	}
}
