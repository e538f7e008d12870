// Package edit computes how ConfigMaps must change for a grant, a revocation, a lock, a link or a pruning. It does no I/O.
package edit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Change is a ConfigMap before and after an edit. Was is nil for a creation, and Now for a deletion.
type Change struct{ Was, Now *corev1.ConfigMap }

// Name returns the name of the ConfigMap.
func (c Change) Name() string { return cmp.Or(c.Now, c.Was).Name }

// A Draft holds a namespace's ConfigMaps, and the edits to them that are not written yet.
type Draft struct {
	// Location is used in the notes.
	Location Location
	// Inventory must be set before the first edit.
	Inventory catalog.Inventory
	// Summary says what the edits do, where the names of the ConfigMaps do not.
	Summary []string
	// Notes are warnings for the operator.
	Notes []string
	// Skipped describes the changes that could not be made, and why.
	Skipped []string
	// Ended are the sign-ins to end.
	Ended []catalog.SignInState
	// EndedRequests are the requests and approvals to end.
	EndedRequests []catalog.RequestState

	settings configmap.Settings
	now      time.Time
	was, is  map[string]*corev1.ConfigMap
	touched  []string         // in the order in which to write
	parsed   *catalog.Catalog // nil after a change
}

// NewDraft takes all of a namespace's ConfigMaps, labelled or not, so that a new one
// gets a free name.
func NewDraft(configMaps []*corev1.ConfigMap, settings configmap.Settings, now time.Time) *Draft {
	d := &Draft{settings: settings, now: now, was: map[string]*corev1.ConfigMap{}}
	for _, cm := range configMaps {
		d.was[cm.Name] = cm
	}
	d.is = maps.Clone(d.was)
	return d
}

// Changes returns what is to be written, in order.
func (d *Draft) Changes() (changes []Change) {
	for _, name := range d.touched {
		was, is := d.was[name], d.is[name]
		if was != is && (was == nil || is == nil || !maps.Equal(was.Data, is.Data) || !maps.Equal(was.Labels, is.Labels)) {
			changes = append(changes, Change{was, is})
		}
	}
	return changes
}

// Result returns the ConfigMaps that the edits concern, including those that needed no change.
func (d *Draft) Result() (configMaps []*corev1.ConfigMap) {
	for _, name := range d.touched {
		if cm := d.is[name]; cm != nil {
			configMaps = append(configMaps, cm)
		}
	}
	return configMaps
}

// catalog parses the ConfigMaps with the edits applied.
func (d *Draft) catalog() *catalog.Catalog {
	if d.parsed == nil {
		d.parsed = catalog.FromConfigMaps(slices.Collect(maps.Values(d.is)), d.settings)
		d.parsed.SetInventory(d.Inventory)
	}
	return d.parsed
}

// parseAllows reads one ConfigMap as the gateway would read it under the label allows.
func (d *Draft) parseAllows(cm *corev1.ConfigMap) catalog.Item {
	return catalog.Parser{Settings: d.settings}.Parse(configmap.Allows, catalog.DocumentOf(cm))
}

func (d *Draft) askLogin(user access.Subject) catalog.Answer {
	return d.catalog().Ask(d.questionAbout(user, access.LogIn))
}

func (d *Draft) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(d.Notes, note) {
		d.Notes = append(d.Notes, note)
	}
}

func (d *Draft) skip(format string, args ...any) {
	if why := fmt.Sprintf(format, args...); !slices.Contains(d.Skipped, why) {
		d.Skipped = append(d.Skipped, why)
	}
}

func isImmutable(cm *corev1.ConfigMap) bool { return cm != nil && cm.Immutable != nil && *cm.Immutable }

// set replaces a ConfigMap. nil deletes it.
func (d *Draft) set(name string, cm *corev1.ConfigMap) {
	was := d.was[name]
	// Deleting and recreating it would briefly lift its restrictions, and close the connections of the other users in it.
	if isImmutable(was) && cm != nil && !maps.Equal(was.Data, cm.Data) {
		d.skip("%s is immutable: apply an edited copy under another name, then delete it", name)
		return
	}
	d.parsed = nil
	if !slices.Contains(d.touched, name) {
		d.touched = append(d.touched, name)
	}
	d.is[name] = cm
	if cm == nil {
		delete(d.is, name)
	}
	if was != nil && (cm == nil || !maps.Equal(was.Data, cm.Data)) {
		if tool := gitOpsTool(was); tool != "" {
			d.note("%s is managed by %s, which may revert it: change it in Git too", name, tool)
		}
	}
}

// put gives a ConfigMap a kind and data, and keeps the rest of it.
func (d *Draft) put(name string, kind configmap.Kind, data map[string]string) *corev1.ConfigMap {
	fresh := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: d.settings.Namespace}}
	cm := cmp.Or(d.is[name], d.was[name], fresh).DeepCopy()
	metav1.SetMetaDataLabel(&cm.ObjectMeta, d.settings.LabelKey, string(kind))
	cm.Data = data
	d.set(name, cm)
	return cm
}

// dataOf returns a copy of a ConfigMap's data.
func (d *Draft) dataOf(name string) map[string]string {
	data := map[string]string{}
	if cm := d.is[name]; cm != nil {
		maps.Copy(data, cm.Data)
	}
	return data
}

// gitOpsTool recognises the tool that manages a ConfigMap by its labels, annotations and field managers. It returns "" for none.
func gitOpsTool(cm *corev1.ConfigMap) string {
	markers := slices.Concat(slices.Collect(maps.Keys(cm.Labels)), slices.Collect(maps.Keys(cm.Annotations)))
	for _, entry := range cm.ManagedFields {
		markers = append(markers, entry.Manager)
	}
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(markers, func(marker string) bool { return slices.Contains(wanted, marker) })
	}
	switch {
	case has("kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name", "kustomize-controller", "helm-controller"):
		return "Flux"
	case has("argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance", "argocd-controller", "argocd-application-controller"):
		return "Argo CD"
	case has("app.kubernetes.io/instance"):
		return "Argo CD or Helm"
	}
	return ""
}
