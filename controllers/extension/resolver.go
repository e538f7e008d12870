package extension

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/postern-dev/postern/discovery"
	"github.com/postern-dev/postern/internal/kube/listwatch"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/condition"
	"github.com/postern-dev/postern/internal/policy/configmap"
	"github.com/postern-dev/postern/internal/policy/imports"
)

var resolverVariables = []string{"users", "grants", "rules", "imports", "facts"}

// These types are what Resolve sees. Fields may be added, but never changed.
type (
	view struct {
		Users   []userView                 `json:"users"`
		Grants  []grantView                `json:"grants"`
		Rules   []ruleView                 `json:"rules"`
		Imports []importView               `json:"imports"`
		Facts   map[string]json.RawMessage `json:"facts"`
	}
	userView struct {
		Name   string   `json:"name"`
		Groups []string `json:"groups"`
		Keys   []string `json:"keys"`
	}
	grantView struct {
		ConfigMap string         `json:"configMap"`
		Subject   string         `json:"subject"`
		Dial      []string       `json:"dial"`
		Listen    []string       `json:"listen"`
		Deny      []string       `json:"deny"`
		Services  []selectorView `json:"services"`
		Locked    bool           `json:"locked"`
		When      string         `json:"when"`

		NotBefore time.Time `json:"notBefore,omitzero"`
		Expires   time.Time `json:"expires,omitzero"`
	}
	selectorView struct {
		Namespace string   `json:"namespace"`
		Selector  string   `json:"selector"`
		Ports     []string `json:"ports"` // empty for all
	}
	ruleView struct {
		ConfigMap string `json:"configMap"`
		Bind      string `json:"bind"`
		Proxy     string `json:"proxy"`
	}
	importView struct {
		ConfigMap string           `json:"configMap"`
		Name      string           `json:"name"`
		Namespace string           `json:"namespace"`
		Ports     []discovery.Port `json:"ports"`
	}
)

// A resolver evaluates the expressions of Resolve over the gateway's ConfigMaps. It parses them only on demand.
type resolver struct {
	source   *listwatch.Cache[*corev1.ConfigMap]
	labelKey string
	current  atomic.Bool

	mu         sync.Mutex // guards the fields below
	variables  condition.Variables
	generation int
	staleAt    time.Time // of the first fact to go stale
}

// A subscription's result is nil if it failed.
type subscription struct {
	query      *condition.Query
	result     json.RawMessage
	generation int // of the variables that gave the result
}

func (r *resolver) outdate() { r.current.Store(false) }

// changedFor never runs a query twice on the same generation, which would waste time and could loop.
func (r *resolver) changedFor(subscriptions []subscription) bool {
	for i, s := range subscriptions {
		if _, generation, _ := r.latest(); generation == s.generation {
			continue
		}
		var result json.RawMessage
		if result, subscriptions[i].generation, _ = r.resolve(s.query); !bytes.Equal(result, s.result) {
			return true
		}
	}
	return false
}

func (r *resolver) resolve(query *condition.Query) (result json.RawMessage, generation int, err error) {
	variables, generation, err := r.latest()
	if err == nil {
		result, err = query.Run(variables)
	}
	return result, generation, err
}

func (r *resolver) latest() (_ condition.Variables, generation int, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); !r.current.Swap(true) || !now.Before(r.staleAt) {
		r.generation++
		encoded, err := json.Marshal(r.read(now))
		if err == nil {
			r.variables, err = condition.NewVariables(encoded)
		}
		if err != nil {
			r.outdate()
			return r.variables, r.generation, err
		}
	}
	return r.variables, r.generation, nil
}

func (r *resolver) read(now time.Time) view {
	objects, _ := r.source.Objects() // the Controller runs nothing while the cache may be out of date
	settings := configmap.Settings{
		LabelKey: r.labelKey, SocketDir: "/", AcceptAnyHostKey: true, ImportNamespaces: []string{imports.AnyNamespace},
	}
	for name := range objects {
		settings.Namespace = name.Namespace
	}
	c := catalog.FromConfigMaps(slices.Collect(maps.Values(objects)), settings)
	v := view{[]userView{}, []grantView{}, []ruleView{}, []importView{}, map[string]json.RawMessage{}}
	r.staleAt = now.Add(time.Hour)
	for _, name := range c.Users() {
		if user := userOf(c, name); len(user.Keys) > 0 {
			v.Users = append(v.Users, user)
		}
	}
	for _, item := range c.Items {
		for _, entry := range item.Entries {
			v.Grants = append(v.Grants, grantOf(entry))
		}
		for _, rule := range item.Rules {
			v.Rules = append(v.Rules, ruleView{item.Name, rule.Bind.String(), rule.Proxy.String()})
		}
		if i := item.Import; i != nil {
			v.Imports = append(v.Imports, importView{item.Name, i.Service.Name, i.Service.Namespace, i.Ports})
		}
		if fact := item.Fact; fact != nil && !now.Before(fact.ValidFrom) && now.Before(fact.ValidUntil) {
			v.Facts[access.FactName(item.Name)] = fact.JSON
			if fact.ValidUntil.Before(r.staleAt) {
				r.staleAt = fact.ValidUntil
			}
		}
	}
	return v
}

func userOf(c *catalog.Catalog, name string) userView {
	user := userView{name, []string{}, []string{}}
	for _, key := range c.KeysOf(name) {
		if key.User == name {
			user.Groups, user.Keys = append(user.Groups, key.Groups...), append(user.Keys, key.Fingerprint)
		}
	}
	slices.Sort(user.Groups)
	user.Groups = slices.Compact(user.Groups)
	return user
}

func grantOf(entry *access.Entry) grantView {
	texts := func(patterns []access.Pattern) []string {
		all := make([]string, len(patterns))
		for i, pattern := range patterns {
			all[i] = pattern.Text
		}
		return all
	}
	services := []selectorView{}
	for _, g := range entry.Services {
		services = append(services, selectorView{g.Namespace, g.Selector, append([]string{}, g.Ports...)})
	}
	return grantView{
		ConfigMap: entry.ConfigMap, Subject: entry.Subject.String(),
		Dial: texts(entry.Dial), Listen: texts(entry.Listen), Deny: texts(entry.Deny), Services: services,
		Locked: entry.Locked, When: entry.Condition(), NotBefore: entry.NotBefore, Expires: entry.Expires,
	}
}
