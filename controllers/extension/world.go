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

var worldVariables = []string{"users", "grants", "rules", "imports", "facts"}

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
		ConfigMap string   `json:"configMap"`
		Subject   string   `json:"subject"`
		Dial      []string `json:"dial"`
		Listen    []string `json:"listen"`
		Deny      []string `json:"deny"`
		Locked    bool     `json:"locked"`
		When      string   `json:"when"`

		NotBefore time.Time `json:"notBefore,omitzero"`
		Expires   time.Time `json:"expires,omitzero"`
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

// A world is the gateway's ConfigMaps as Resolve sees them. It is read only when asked.
type world struct {
	source   *listwatch.Cache[*corev1.ConfigMap]
	labelKey string
	current  atomic.Bool

	mu        sync.Mutex // guards the fields below
	variables condition.Variables
	readings  int
	staleAt   time.Time // of the first fact to go stale
}

// A subscription's result is nil if it failed.
type subscription struct {
	query   *condition.Query
	result  json.RawMessage
	reading int // of the world that gave the result
}

func (w *world) outdate() { w.current.Store(false) }

// changedFor runs no query twice on one reading: it could only waste time, or loop.
func (w *world) changedFor(subscriptions []subscription) bool {
	for i, s := range subscriptions {
		if _, reading, _ := w.latest(); reading == s.reading {
			continue
		}
		var result json.RawMessage
		if result, subscriptions[i].reading, _ = w.resolve(s.query); !bytes.Equal(result, s.result) {
			return true
		}
	}
	return false
}

func (w *world) resolve(query *condition.Query) (result json.RawMessage, reading int, err error) {
	variables, reading, err := w.latest()
	if err == nil {
		result, err = query.Run(variables)
	}
	return result, reading, err
}

func (w *world) latest() (_ condition.Variables, reading int, _ error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); !w.current.Swap(true) || !now.Before(w.staleAt) {
		w.readings++
		encoded, err := json.Marshal(w.read(now))
		if err == nil {
			w.variables, err = condition.NewVariables(encoded)
		}
		if err != nil {
			w.outdate()
			return w.variables, w.readings, err
		}
	}
	return w.variables, w.readings, nil
}

func (w *world) read(now time.Time) view {
	objects, _ := w.source.Objects() // the Controller runs nothing while it is out of touch
	settings := configmap.Settings{
		LabelKey: w.labelKey, SocketDir: "/", AcceptAnyHostKey: true, ImportNamespaces: []string{imports.AnyNamespace},
	}
	for name := range objects {
		settings.Namespace = name.Namespace
	}
	c := catalog.FromConfigMaps(slices.Collect(maps.Values(objects)), settings)
	v := view{[]userView{}, []grantView{}, []ruleView{}, []importView{}, map[string]json.RawMessage{}}
	w.staleAt = now.Add(time.Hour)
	for _, name := range c.Users() {
		if user := userOf(c, name); len(user.Keys) > 0 {
			v.Users = append(v.Users, user)
		}
	}
	for _, item := range c.Items {
		for _, entry := range item.Entries {
			v.Grants = append(v.Grants, grantOf(entry))
		}
		for _, r := range item.Rules {
			v.Rules = append(v.Rules, ruleView{item.Name, r.Bind.String(), r.Proxy.String()})
		}
		if i := item.Import; i != nil {
			v.Imports = append(v.Imports, importView{item.Name, i.Service.Name, i.Service.Namespace, i.Ports})
		}
		if fact := item.Fact; fact != nil && !now.Before(fact.ValidFrom) && now.Before(fact.ValidUntil) {
			if v.Facts[access.FactName(item.Name)] = fact.JSON; fact.ValidUntil.Before(w.staleAt) {
				w.staleAt = fact.ValidUntil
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
	return grantView{
		ConfigMap: entry.ConfigMap, Subject: entry.Subject.String(),
		Dial: texts(entry.Dial), Listen: texts(entry.Listen), Deny: texts(entry.Deny),
		Locked: entry.Locked, When: entry.Condition(), NotBefore: entry.NotBefore, Expires: entry.Expires,
	}
}
