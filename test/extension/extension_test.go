package extension_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/postern-dev/postern/controllers/extension"
	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// A site is a namespace with the policy p.
type site struct {
	*testbed.Namespace
	t    *testing.T
	conf extension.Config
	runs atomic.Int64
}

func newSite(t *testing.T) *site {
	t.Parallel()
	ns := testbed.SharedCluster(t).NewNamespace(t)
	ns.Apply(t, policy("p", "first"))
	return &site{Namespace: ns, t: t, conf: extension.Config{Clientset: ns.Cluster.Client, Namespace: ns.Name}}
}

func policy(name, word string) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"policy": "yes"}}, Data: map[string]string{"word": word},
	}
}

func (s *site) builder() *extension.Builder {
	return extension.NewBuilder("test", s.conf).For("policy")
}

func (s *site) start(b *extension.Builder, result extension.Result, reconcile func(*extension.Request) error) (stop func()) {
	controller, err := b.WithReconciler(func(_ context.Context, r *extension.Request) (extension.Result, error) {
		s.runs.Add(1)
		return result, reconcile(r)
	}).Build()
	if err != nil {
		s.t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = controller.Start(ctx) })
	stop = func() { cancel(); running.Wait() }
	s.t.Cleanup(stop)
	return stop
}

func publishWord(r *extension.Request) error {
	return extension.AddDataTo(r, "word", r.Policy.Data["word"])
}

// read returns the empty ConfigMap for a missing one.
func (s *site) read(name string) *corev1.ConfigMap {
	cm, _ := s.ConfigMaps().Get(s.t.Context(), name, metav1.GetOptions{})
	return cm
}

// waitFor waits until a policy's facts, without white space, and its conditions hold all the parts.
func (s *site) waitFor(policy string, parts ...string) *corev1.ConfigMap {
	s.t.Helper()
	return testbed.Retry(s.t, "the facts show "+strings.Join(parts, " and "), func() (*corev1.ConfigMap, error) {
		cm := s.read("facts-" + policy)
		text := strings.Join(strings.Fields(cm.Data["facts"]), "") + cm.Annotations["postern.dev/conditions"]
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return nil, errors.New(text)
			}
		}
		return cm, nil
	})
}

func (s *site) waitRenewed(policy string) {
	s.t.Helper()
	was := s.waitFor(policy, "Published").Data["valid_until"]
	testbed.Eventually(s.t, "the facts are renewed", func() bool { return s.read("facts-" + policy).Data["valid_until"] > was })
}

var shortLived = extension.Result{ValidFor: 2 * time.Second}

func TestASubscriberRunsAgainOnlyWhenItsValueChanges(t *testing.T) {
	s, key := newSite(t), testbed.NewKey(t)
	s.Apply(t, testbed.Authorized("alice", "alice", key.Line))
	s.start(s.builder(), shortLived, func(r *extension.Request) error {
		names, err := extension.Resolve[[]string](r, "users.map(u, u.name)", true)
		_, unsubscribed := extension.Resolve[int](r, "size(grants)", false)
		return errors.Join(err, unsubscribed, extension.AddDataTo(r, "names", names))
	})
	s.waitFor("p", `["alice"]`)
	s.Apply(t, testbed.Allows("grant", "alice: {dial: [db:1]}"), testbed.Authorized("alice-too", "alice", testbed.NewKey(t).Line))
	s.waitRenewed("p")
	s.Apply(t, testbed.Authorized("bob", "bob", key.Line))
	s.waitFor("p", `["alice","bob"]`)
	if runs := s.runs.Load(); runs != 2 {
		t.Errorf("ran %d times, want once for each value", runs)
	}
}

func TestARunIsEndedAndDroppedWhenItsPolicyChanges(t *testing.T) {
	s := newSite(t)
	controller, err := s.builder().WithReconciler(func(ctx context.Context, r *extension.Request) (extension.Result, error) {
		switch s.runs.Add(1) {
		case 1:
			<-ctx.Done()
		case 2:
			if facts := s.read("facts-p").Data["facts"]; facts != "" {
				t.Errorf("the run of the old policy published %s", facts)
			}
		}
		return extension.Result{}, publishWord(r)
	}).Build()
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = controller.Start(t.Context()) })
	t.Cleanup(running.Wait)
	testbed.Eventually(t, "the first run has begun", func() bool { return s.runs.Load() == 1 })
	s.Apply(t, policy("p", "second"))
	s.waitFor("p", "second")
}

func TestResolveSeesEveryKindAndOnlyFreshFacts(t *testing.T) {
	s := newSite(t)
	facts := func(name string, left time.Duration) *corev1.ConfigMap {
		return testbed.ConfigMap(name, "facts", map[string]string{
			"facts": "{n: 7, ok: True}", "valid_until": time.Now().Add(left).Format(time.RFC3339),
		})
	}
	s.Apply(t, facts("facts-on-call", time.Hour), facts("facts-old", -time.Hour),
		testbed.Allows("grant", "alice: {dial: [db:1], when: 'true'}"), testbed.Rules("rule", `[{bind: [":10001"], proxy: ["db:2"]}]`),
		testbed.ConfigMap("import", "service", map[string]string{"import_service_name": "pg", "ports": "[{port: 5432, targetPort: 10001}]"}))
	s.start(s.builder(), extension.Result{}, func(r *extension.Request) error {
		all, err := extension.Resolve[[]any](r, `[grants[0].dial[0], grants[0].when, rules[0].proxy, imports[0].ports[0].port + 1, `+
			`facts.on_call.n, facts.on_call.ok, has(facts.old)]`, false)
		return errors.Join(err, extension.AddDataTo(r, "all", all))
	})
	s.waitFor("p", `["db:1","true","db:2",5433,7,true,false]`)
}

func TestAWatchedObjectRunsEveryPolicy(t *testing.T) {
	s := newSite(t)
	s.Apply(t, policy("q", ""))
	watched := labels.Set{"watched": "yes"}
	s.start(s.builder().Watches(extension.Objects(s.ConfigMaps(), watched.AsSelector())), extension.Result{},
		func(r *extension.Request) error {
			return extension.AddDataTo(r, "word", s.read("input").Data["word"])
		})
	s.waitFor("p", "Published")
	input := policy("input", "news")
	input.Labels = watched
	s.Apply(t, input)
	s.waitFor("p", "news")
	s.waitFor("q", "news")
}

func TestFactsAreNotRenewedWhileAWatchIsBroken(t *testing.T) {
	s := newSite(t)
	gate := testbed.StartWatchGate(t, s.Cluster.Admin)
	rules := extension.Objects(gate.Account.Client(t).CoreV1().ConfigMaps(s.Name), labels.Set{testbed.LabelKey: "rules"}.AsSelector())
	s.start(s.builder().Watches(rules), shortLived, publishWord)
	s.waitRenewed("p")
	gate.Block("rules")
	testbed.Eventually(t, "the facts are stale", func() bool {
		return s.read("facts-p").Data["valid_until"] < time.Now().UTC().Format(time.RFC3339)
	})
	gate.Unblock("rules")
	s.waitRenewed("p")
}

func TestAnOwnedObjectIsRepairedAndAForeignOneIsNotChanged(t *testing.T) {
	s := newSite(t)
	s.Apply(t, policy("q", "second"), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "q-copy"}})
	s.start(s.builder().Owns(extension.Objects(s.ConfigMaps(), labels.Everything())), extension.Result{}, func(r *extension.Request) error {
		desired := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: r.Policy.Name + "-copy"}, Data: r.Policy.Data}
		_, err := extension.ReconcileObject(t.Context(), r, s.ConfigMaps(), desired, func(cm *corev1.ConfigMap) { cm.Data = desired.Data })
		return err
	})
	inLine := func() bool { return s.read("p-copy").Data["word"] == "first" }
	testbed.Eventually(t, "the object is made", inLine)
	s.Edit(t, "p-copy", func(cm *corev1.ConfigMap) { cm.Data = nil })
	testbed.Eventually(t, "the edit is undone", inLine)
	s.Delete(t, "p-copy")
	testbed.Eventually(t, "the object is made again", inLine)
	if s.waitFor("q", "does not belong to the policy"); s.read("q-copy").Data != nil {
		t.Error("a stranger's object was written")
	}
}

func TestAFailureKeepsTheFactsUnlessItIsToWithdrawThem(t *testing.T) {
	s := newSite(t)
	s.start(s.builder(), extension.Result{}, func(r *extension.Request) error {
		switch word := r.Policy.Data["word"]; word {
		case "down":
			return errors.Join(publishWord(r), errors.New(word))
		case "cleared":
			extension.ClearPolicy(r)
			return errors.New(word)
		case "nonsense":
			return extension.Invalid(errors.New(word))
		case "too large":
			return extension.AddDataTo(r, "word", strings.Repeat("a", 1<<20))
		case "nested more":
			return extension.AddDataTo(r, "word", json.RawMessage(strings.Repeat("[", 40)+strings.Repeat("]", 40)))
		}
		return extension.Invalid(publishWord(r))
	})
	for _, c := range []struct {
		word, reason string
		keeps        bool
	}{
		{"down", "Failing", true}, {"cleared", "Failing", false}, {"nonsense", "Invalid", false},
		{"too large", "Failing", true}, {"nested more", "Failing", true},
	} {
		s.Apply(t, policy("p", "good"))
		s.waitFor("p", "good", "Published")
		s.Apply(t, policy("p", c.word))
		if facts := s.waitFor("p", c.word, c.reason).Data["facts"]; strings.Contains(facts, "good") != c.keeps {
			t.Errorf("after %q the facts are %q", c.word, facts)
		}
	}
}

func TestRenewalResumesAfterAFailureAndNeedsNoRun(t *testing.T) {
	s := newSite(t)
	s.start(s.builder(), shortLived, func(r *extension.Request) error {
		if s.runs.Load() < 3 {
			return errors.New("not yet")
		}
		return publishWord(r)
	})
	s.waitRenewed("p")
	if runs := s.runs.Load(); runs != 3 {
		t.Errorf("ran %d times", runs)
	}
}

func TestFactsOutlastALongRequeueByDefault(t *testing.T) {
	s := newSite(t)
	s.start(s.builder(), extension.Result{RequeueAfter: time.Hour}, publishWord)
	if until := s.waitFor("p", "first").Data["valid_until"]; until < time.Now().Add(time.Hour).UTC().Format(time.RFC3339) {
		t.Errorf("the facts go stale at %s, before the next run", until)
	}
}

func TestWipedFactsAreWrittenAgain(t *testing.T) {
	s := newSite(t)
	s.start(s.builder(), extension.Result{RequeueAfter: time.Hour}, publishWord)
	s.waitFor("p", "first")
	s.Edit(t, "facts-p", func(cm *corev1.ConfigMap) { cm.Data = nil })
	s.waitFor("p", "first")
	s.Delete(t, "facts-p")
	s.waitFor("p", "first")
}

func TestAPolicyThatIsDeletedDuringDowntimeAlsoLosesItsFacts(t *testing.T) {
	s := newSite(t)
	s.Apply(t, policy("q", "second"))
	stop := s.start(s.builder(), extension.Result{}, publishWord)
	s.waitFor("p", "first")
	s.waitFor("q", "second")
	s.Delete(t, "p")
	testbed.Eventually(t, "p has no facts", func() bool { return s.read("facts-p").Data == nil })
	stop()
	s.Delete(t, "q")
	s.start(s.builder(), extension.Result{}, publishWord)
	testbed.Eventually(t, "q has no facts", func() bool { return s.read("facts-q").Data == nil })
}

func TestSomeoneElsesFactsAreLeftAlone(t *testing.T) {
	s := newSite(t)
	s.Apply(t, testbed.ConfigMap("facts-p", "facts", map[string]string{"facts": "mine"}))
	s.start(s.builder(), extension.Result{}, publishWord)
	testbed.Eventually(t, "the write has been tried", func() bool { return s.runs.Load() > 1 })
	s.waitFor("p", "mine")
}
