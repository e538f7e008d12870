// Package edit works out how ConfigMaps must change for a grant, a revocation, a
// lock or a link. It does no I/O.
package edit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A Change is a ConfigMap as it was and as it is to be. Either may be nil.
type Change struct{ Was, Now *corev1.ConfigMap }

// Name returns that of the ConfigMap.
func (c Change) Name() string { return cmp.Or(c.Now, c.Was).Name }

// A Draft is a namespace's ConfigMaps, under amendment.
type Draft struct {
	// Location is used in the notes.
	Location Location
	// Notes are what the operator should know.
	Notes []string
	// Undone is what could not be changed, and why.
	Undone []string

	settings configmap.Settings
	now      time.Time
	was, is  map[string]*corev1.ConfigMap
	touched  []string // in the order in which to write
	read     *catalog.Catalog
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

// Result returns the ConfigMaps that the amendment is about, changed or not.
func (d *Draft) Result() (configMaps []*corev1.ConfigMap) {
	for _, name := range d.touched {
		if cm := d.is[name]; cm != nil {
			configMaps = append(configMaps, cm)
		}
	}
	return configMaps
}

// catalog reads the ConfigMaps as they are to be.
func (d *Draft) catalog() *catalog.Catalog {
	if d.read == nil {
		d.read = catalog.FromConfigMaps(slices.Collect(maps.Values(d.is)), d.settings)
	}
	return d.read
}

func (d *Draft) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(d.Notes, note) {
		d.Notes = append(d.Notes, note)
	}
}

func (d *Draft) leaveUndone(format string, args ...any) {
	if why := fmt.Sprintf(format, args...); !slices.Contains(d.Undone, why) {
		d.Undone = append(d.Undone, why)
	}
}

func isImmutable(cm *corev1.ConfigMap) bool { return cm != nil && cm.Immutable != nil && *cm.Immutable }

// set replaces a ConfigMap. nil deletes it.
func (d *Draft) set(name string, cm *corev1.ConfigMap) {
	// To delete it and create it again would lift its restrictions, and cut the others, for a moment.
	if was := d.was[name]; isImmutable(was) && cm != nil && !maps.Equal(was.Data, cm.Data) {
		d.leaveUndone("%s is immutable: apply an edited copy under another name, then delete it", name)
		return
	}
	if d.read = nil; !slices.Contains(d.touched, name) {
		d.touched = append(d.touched, name)
	}
	if d.is[name] = cm; cm == nil {
		delete(d.is, name)
	}
	if was := d.was[name]; was != nil && (cm == nil || !maps.Equal(was.Data, cm.Data)) {
		if tool := gitOpsTool(was); tool != "" {
			d.note("%s is managed by %s, which may put it back: change it in Git too", name, tool)
		}
	}
}

// put gives a ConfigMap a kind and data, and keeps the rest of it.
func (d *Draft) put(name string, kind configmap.Kind, data map[string]string) *corev1.ConfigMap {
	cm := cmp.Or(d.is[name], d.was[name], &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: d.settings.Namespace}}).DeepCopy()
	metav1.SetMetaDataLabel(&cm.ObjectMeta, d.settings.LabelKey, string(kind))
	cm.Data = data
	d.set(name, cm)
	return cm
}

// edit returns a copy of a ConfigMap's data.
func (d *Draft) edit(name string) map[string]string {
	data := map[string]string{}
	if cm := d.is[name]; cm != nil {
		maps.Copy(data, cm.Data)
	}
	return data
}

// gitOpsTool goes by the marks that each leaves on what it applies.
func gitOpsTool(cm *corev1.ConfigMap) string {
	marks := slices.Concat(slices.Collect(maps.Keys(cm.Labels)), slices.Collect(maps.Keys(cm.Annotations)))
	for _, entry := range cm.ManagedFields {
		marks = append(marks, entry.Manager)
	}
	has := func(wanted ...string) bool {
		return slices.ContainsFunc(marks, func(mark string) bool { return slices.Contains(wanted, mark) })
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
