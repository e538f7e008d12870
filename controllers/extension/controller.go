package extension

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/printable"
	"github.com/postern-dev/postern/internal/retry"
	"github.com/postern-dev/postern/reload"
)

const (
	workers                  = 4
	watchLag                 = time.Second // how long a write may be missing from the watch before it counts as deleted
	firstBackoff, maxBackoff = 250 * time.Millisecond, 30 * time.Second
)

// A Controller runs an extension. Run one process of each.
type Controller struct {
	builder Builder
	queue   workqueue.TypedDelayingInterface[string] // of policies' names
	backoff workqueue.TypedRateLimiter[string]
	changed *reload.Loop

	policies   *listwatch.Cache[*corev1.ConfigMap]
	configMaps *listwatch.Cache[*corev1.ConfigMap] // the gateway's
	resolver   resolver
	watching   []atomic.Bool // for each watched Source: whether its watch works

	mu     sync.Mutex // guards states and their fields
	states map[string]*policyState
}

type policyState struct {
	policy        *corev1.ConfigMap // nil once it is deleted
	due           time.Time         // of the next run; zero for none
	subscriptions []subscription
	renewable     *outcome  // the outcome to write again without a run
	wroteFactsAt  time.Time // zero unless the last run wrote facts
	logLimit      retry.LogLimiter
	cancel        context.CancelFunc // cancels the run in progress, if any
}

func newController(b Builder, selector labels.Selector) *Controller {
	c := &Controller{
		builder: b, changed: reload.NewLoop(), states: map[string]*policyState{}, watching: make([]atomic.Bool, len(b.watched)),
		backoff: workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstBackoff, maxBackoff),
	}
	client := b.conf.Clientset.CoreV1().ConfigMaps(b.conf.Namespace)
	labelled, _ := labels.Parse(b.conf.LabelKey) // Build has checked it
	c.policies = listwatch.NewCache[*corev1.ConfigMap]("configmaps", client, selector, b.conf.Logger, c.changed.Kick)
	c.configMaps = listwatch.NewCache[*corev1.ConfigMap]("configmaps", client, labelled, b.conf.Logger, func() {
		c.resolver.outdate()
		c.changed.Kick()
	})
	c.resolver.source, c.resolver.labelKey = c.configMaps, b.conf.LabelKey
	return c
}

// Start runs the extension until ctx ends. Call it once. If the API server is unreachable, it logs that and keeps running.
func (c *Controller) Start(ctx context.Context) error {
	c.queue = workqueue.NewTypedDelayingQueue[string]()
	var wg sync.WaitGroup
	defer wg.Wait()
	defer c.queue.ShutDown()
	wg.Go(func() { c.policies.Run(ctx) })
	wg.Go(func() { c.configMaps.Run(ctx) })
	for i, source := range c.builder.watched {
		wg.Go(func() {
			source.follow(ctx, c.builder.conf.Logger, &c.watching[i], func([]string) { c.rerun(func(string) bool { return true }) })
		})
	}
	for _, source := range c.builder.owned {
		wg.Go(func() { source.follow(ctx, c.builder.conf.Logger, new(atomic.Bool), c.rerunOwners) })
	}
	for range workers {
		wg.Go(func() {
			for name, shutDown := c.queue.Get(); !shutDown; name, shutDown = c.queue.Get() {
				c.work(ctx, name)
				c.queue.Done(name)
			}
		})
	}
	c.changed.RunEvery(ctx, time.Second, c.enqueueChanged) // facts go stale without any event
	return nil
}

// cached returns the cached objects, and an error if they may be out of date.
func (c *Controller) cached() (policies, configMaps map[types.NamespacedName]*corev1.ConfigMap, err error) {
	policies, policiesErr := c.policies.Objects()
	configMaps, configMapsErr := c.configMaps.Objects()
	return policies, configMaps, cmp.Or(policiesErr, configMapsErr)
}

func (c *Controller) watchesWork() bool {
	for i := range c.watching {
		if !c.watching[i].Load() {
			return false
		}
	}
	return true
}

// enqueueChanged queues the policies that were created, changed or deleted, that have a subscription whose value changed, or whose
// facts someone has deleted.
func (c *Controller) enqueueChanged() {
	policies, configMaps, err := c.cached()
	if err != nil {
		return
	}
	now := map[string]*corev1.ConfigMap{}
	published := map[string]bool{}
	for _, cm := range configMaps { // includes the facts of policies that were deleted while the extension was down
		name, isFacts := strings.CutPrefix(cm.Name, configmap.FactsPrefix)
		if isFacts && cm.Labels[ownerLabel] == c.builder.name && len(cm.Data)+len(cm.Annotations[configmap.ConditionsAnnotation]) > 0 {
			now[name], published[name] = nil, len(cm.Data) > 0
		}
	}
	for _, policy := range policies {
		// Permission to write facts must not give permission to write a policy.
		if policy.DeletionTimestamp == nil && !strings.HasPrefix(policy.Name, configmap.FactsPrefix) {
			now[policy.Name] = policy
		}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range now {
		if c.states[name] == nil {
			c.states[name] = &policyState{cancel: func() {}}
			c.runNow(name)
		}
	}
	for name, state := range c.states {
		edited := !samePolicy(state.policy, now[name])
		if edited {
			state.cancel()
		}
		if edited || c.resolver.changedFor(state.subscriptions) {
			state.policy, state.subscriptions = now[name], nil
			c.runNow(name)
		} else if !state.wroteFactsAt.IsZero() && !published[name] && time.Since(state.wroteFactsAt) > watchLag {
			state.wroteFactsAt = time.Time{}
			c.runNow(name)
		}
	}
}

func samePolicy(a, b *corev1.ConfigMap) bool {
	return a == b || a != nil && b != nil && a.UID == b.UID &&
		maps.Equal(a.Data, b.Data) && maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

// runNow is called with c.mu held.
func (c *Controller) runNow(name string) {
	c.states[name].due = time.Now()
	c.queue.Add(name)
}

func (c *Controller) rerun(wanted func(policy string) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name := range c.states {
		if wanted(name) {
			c.runNow(name)
		}
	}
}

func (c *Controller) rerunOwners(owners []string) {
	c.rerun(func(policy string) bool { return slices.Contains(owners, policy) })
}

func (c *Controller) work(ctx context.Context, name string) {
	c.mu.Lock()
	state := c.states[name]
	if state == nil || ctx.Err() != nil {
		c.mu.Unlock()
		return
	}
	policy, renewable, due := state.policy, state.renewable, state.due
	running, cancel := context.WithCancel(ctx)
	defer cancel()
	state.cancel = cancel
	if !due.IsZero() && !time.Now().Before(due) {
		state.due = time.Time{}
	}
	c.mu.Unlock()

	switch _, _, err := c.cached(); {
	case due.IsZero() && renewable == nil:
	case err != nil || due.IsZero() && !c.watchesWork(): // facts must not be renewed from a view that may be old
		c.requeue(name, time.Second, !due.IsZero())
	case due.IsZero():
		c.finish(ctx, name, state, renewable, c.publish(ctx, name, renewable))
	case time.Now().Before(due):
		c.queue.AddAfter(name, time.Until(due))
	default:
		// If the run was cancelled, the edit that cancelled it has queued another.
		if o := c.reconcile(running, policy, state); running.Err() == nil {
			c.finish(ctx, name, state, o, c.publish(ctx, name, o))
		}
	}
}

// requeue queues a policy again after a delay. Unless run is set, its facts are then only renewed.
func (c *Controller) requeue(name string, wait time.Duration, run bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if state := c.states[name]; run && state != nil && state.due.IsZero() {
		state.due = time.Now().Add(wait)
	}
	c.queue.AddAfter(name, wait)
}

func (c *Controller) reconcile(ctx context.Context, policy *corev1.ConfigMap, state *policyState) *outcome {
	if policy == nil {
		return &outcome{gone: true}
	}
	r := &Request{Policy: policy.DeepCopy(), controller: c}
	result, err := c.builder.reconciler(ctx, r)
	c.mu.Lock()
	state.subscriptions = r.subscriptions
	c.mu.Unlock()
	c.changed.Kick() // a value may have changed since it was resolved
	o := &outcome{Result: result.withDefaults(), cleared: r.cleared, err: err}
	if err == nil && r.facts != nil {
		o.facts, o.err = encode(r.facts)
	}
	return o
}

func (c *Controller) finish(ctx context.Context, name string, state *policyState, o *outcome, writeErr error) {
	err := cmp.Or(writeErr, o.err)
	c.mu.Lock()
	state.renewable, state.wroteFactsAt = nil, time.Time{}
	if err == nil && o.facts != "" {
		state.wroteFactsAt = time.Now()
		if o.RequeueAfter == 0 {
			state.renewable = o
		}
	}
	if err == nil {
		state.logLimit = retry.LogLimiter{}
	} else if ctx.Err() == nil && state.logLimit.Allow(err) {
		c.builder.conf.Logger.Error(errors.New(printable.String(err.Error())), "the policy's facts are not renewed", "policy", name)
	}
	if o.gone && err == nil && state.policy == nil && state.due.IsZero() {
		delete(c.states, name)
	}
	c.mu.Unlock()

	if writeErr != nil || o.err != nil && !isInvalid(o.err) {
		c.requeue(name, min(c.backoff.When(name), cmp.Or(o.RequeueAfter, maxBackoff)), true)
		return
	}
	c.backoff.Forget(name)
	if o.RequeueAfter > 0 {
		c.requeue(name, o.RequeueAfter, true)
	} else if o.facts != "" {
		c.requeue(name, o.ValidFor/3, false)
	}
}
