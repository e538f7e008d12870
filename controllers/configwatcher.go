package controllers

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/go-logr/logr"
	"k8s.io/client-go/kubernetes"

	"github.com/postern-dev/postern/internal/kube/feed"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/rule"
	"github.com/postern-dev/postern/reload"
)

// ConfigWatcherConfig configures a ConfigWatcher.
type ConfigWatcherConfig struct {
	Clientset     kubernetes.Interface
	Logger        logr.Logger
	Namespace     string
	LabelSelector string

	// ReloadFunc receives the fragments of all ConfigMaps, merged by [reload.Merge]. It is called after the first sync, whenever the
	// fragments change, and on Reload. Calls do not overlap.
	ReloadFunc func(d []json.RawMessage)

	Store     *reload.Store
	Directory *Directory
}

// A ConfigWatcher collects the fragments in ConfigMaps of the kind rules. A ConfigMap that becomes invalid keeps its last valid
// fragments.
type ConfigWatcher struct {
	follower *feed.Follower
	reloads  *reload.Loop
	deliver  func(byConfigMap map[string][]rule.Fragment, forced bool)

	mu        sync.Mutex // guards fragments, and is held during deliver
	fragments *feed.LastGood[[]rule.Fragment]
	synced    bool
}

// NewConfigWatcher returns a watcher, and makes the Store wait for it.
func NewConfigWatcher(conf *ConfigWatcherConfig) *ConfigWatcher {
	reloadFunc := conf.ReloadFunc
	var last []json.RawMessage
	return newConfigWatcher(conf, nil, func(byConfigMap map[string][]rule.Fragment, forced bool) {
		var all []json.RawMessage
		for _, fragments := range byConfigMap {
			for _, fragment := range fragments {
				all = append(all, fragment.JSON)
			}
		}
		merged, _ := reload.Merge(all) // the parser wrote them, so they are JSON
		if reloadFunc != nil && (forced || !slices.EqualFunc(merged, last, slices.Equal)) {
			last = merged
			reloadFunc(slices.Clone(merged))
		}
	})
}

func newConfigWatcher(conf *ConfigWatcherConfig, options *rule.Options, deliver func(map[string][]rule.Fragment, bool)) *ConfigWatcher {
	c := &ConfigWatcher{reloads: reload.NewLoop(), deliver: deliver, fragments: feed.NewLastGood[[]rule.Fragment]()}
	parser := catalog.Parser{RawRules: options == nil}
	if options != nil {
		parser.IdentityFiles, parser.HubPins, parser.AcceptAnyHostKey = options.IdentityFiles, options.HubPins, options.AcceptAnyHostKey
	}
	c.follower = feed.New(feed.Config{
		Kind: configmap.Rules, Selector: conf.LabelSelector, State: stateOf(conf.Store), Log: conf.Logger,
		Source: sourceOf(conf.Directory, conf.Clientset, conf.Namespace), Parser: parser, Enforce: c.enforce,
	})
	return c
}

func (c *ConfigWatcher) enforce(batch feed.Batch) feed.Problems {
	c.mu.Lock()
	defer c.mu.Unlock()
	problems := c.fragments.Apply(batch, func(item *catalog.Item) []rule.Fragment { return item.Fragments })
	c.deliver(c.fragments.InForce, !c.synced)
	c.synced = true
	return problems
}

// Reload schedules another call of ReloadFunc, even if nothing changed. It never blocks, and is safe to call from any goroutine,
// including from ReloadFunc.
func (c *ConfigWatcher) Reload() { c.reloads.Kick() }

// Run follows the ConfigMaps until ctx ends.
func (c *ConfigWatcher) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	wg.Go(func() {
		c.reloads.Run(ctx, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.synced {
				c.deliver(c.fragments.InForce, true)
			}
		})
	})
	return c.follower.Run(ctx)
}
