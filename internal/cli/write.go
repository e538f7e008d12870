package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/cli/cluster"
	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// Writing holds the options of every command that writes ConfigMaps.
type Writing struct {
	DryRun  bool
	Timeout time.Duration // of a wait for the replicas
	Output  Format
}

// write goes on past a ConfigMap that fails: as much as can be is revoked.
func (w Writing) write(
	ctx context.Context, con Console, gateway *cluster.Installation, draft *edit.Draft, versions cluster.Versions, side string,
) (failures error) {
	for _, change := range draft.Changes() {
		err := gateway.Write(ctx, change, versions)
		done := "configured"
		if change.Was == nil {
			done = "created"
		} else if change.Now == nil {
			done = "deleted"
		}
		if failures = errors.Join(failures, err); err != nil && change.Was == nil {
			break // what follows may rest on it
		} else if err == nil && w.Output == "" {
			say(con.Out, "%sconfigmap/%s %s", side, change.Name(), done)
		}
	}
	return failures
}

// tell prints a draft's notes and, where asked for, its manifests. It fails if the
// write did, or something is left undone.
func (w Writing) tell(con Console, draft *edit.Draft, side string, writeErr error) error {
	// After a failed write, manifests would pass for what is written.
	if writeErr == nil && (w.DryRun || w.Output != "") {
		if err := w.printManifests(con, draft, side); err != nil {
			return err
		}
	}
	for _, note := range draft.Notes {
		con.warn("%s%s", side, note)
	}
	if draft.Undone != nil {
		return errors.Join(writeErr, errors.New(strings.Join(draft.Undone, "\n")))
	}
	return writeErr
}

// configMapManifest is what belongs in Git of a ConfigMap.
type configMapManifest struct {
	metav1.TypeMeta
	Metadata   metav1.ObjectMeta `json:"metadata"`
	Immutable  *bool             `json:"immutable,omitempty"`
	Data       map[string]string `json:"data,omitempty"`
	BinaryData map[string][]byte `json:"binaryData,omitempty"`
}

func manifestOf(cm *corev1.ConfigMap) configMapManifest {
	meta := cm.ObjectMeta.DeepCopy()
	delete(meta.Annotations, corev1.LastAppliedConfigAnnotation)
	return configMapManifest{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, Immutable: cm.Immutable, Data: cm.Data, BinaryData: cm.BinaryData,
		Metadata: metav1.ObjectMeta{Name: meta.Name, Namespace: meta.Namespace, Labels: meta.Labels, Annotations: meta.Annotations},
	}
}

func (w Writing) printManifests(con Console, draft *edit.Draft, side string) error {
	out, remarks := con.Out, con.Out
	list := struct {
		metav1.TypeMeta
		Items []configMapManifest `json:"items"`
	}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, []configMapManifest{}}
	for _, cm := range draft.Result() {
		list.Items = append(list.Items, manifestOf(cm))
	}
	if w.Output == "json" {
		remarks = con.Err
	}
	for _, change := range draft.Changes() {
		if change.Now == nil {
			say(remarks, "# %sdelete configmap/%s", side, change.Name())
		}
	}
	if w.Output == "json" {
		return printData(out, w.Output, list)
	}
	for _, item := range list.Items {
		if say(out, "---"); side != "" {
			say(out, "# for %s", strings.TrimSuffix(side, ": "))
		}
		if err := printData(out, cmp.Or(w.Output, "yaml"), item); err != nil {
			return err
		}
	}
	return nil
}

func (w Writing) await(ctx context.Context, con Console, gateway *cluster.Installation, versions cluster.Versions, kinds ...configmap.Kind) error {
	err := gateway.Mark(ctx, versions, kinds...)
	var replicas []cluster.Replica
	if err == nil {
		replicas, err = gateway.Wait(ctx, versions, w.Timeout)
	}
	if err != nil {
		return fmt.Errorf("the change is written, but %w", err)
	}
	var names []string
	for _, r := range replicas {
		names = append(names, r.Pod)
	}
	if w.Output == "" {
		say(con.Out, "enforced by every replica: %s", strings.Join(names, ", "))
	}
	return nil
}
