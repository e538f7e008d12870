package cli

import (
	"context"
	"errors"
	"io"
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
	Timeout time.Duration // for waiting until the replicas enforce the change
	Output  Format
	Reason  string // for the audit log

	previewed configmap.Claim // what printed manifests say of their author
}

// progress returns where progress messages go. With an Output format, only the manifests are printed.
func (w Writing) progress(con Console) io.Writer {
	if w.Output != "" {
		return io.Discard
	}
	return con.Out
}

// write continues after a failed update or deletion, so that as much as possible is revoked. side is a prefix for messages.
func (w Writing) write(
	ctx context.Context, con Console, gateway *cluster.Installation, draft *edit.Draft, versions cluster.Versions, side string,
) (failures error) {
	changes := draft.Changes()
	if changes == nil {
		return nil
	}
	claim := w.claim(ctx, con, gateway)
	for _, change := range changes {
		err := gateway.Write(ctx, change, claim, versions)
		done := "configured"
		if change.Was == nil {
			done = "created"
		} else if change.Now == nil {
			done = "deleted"
		}
		failures = errors.Join(failures, err)
		if err != nil && change.Was == nil {
			break // later changes may depend on this one
		} else if err == nil {
			say(w.progress(con), "%sconfigmap/%s %s", side, change.Name(), done)
		}
	}
	return failures
}

// report prints a draft's notes and, if requested, its manifests. It fails if the write failed or a change was skipped.
func (w Writing) report(con Console, draft *edit.Draft, side string, writeErr error) error {
	// After a failed write, printed manifests would be mistaken for what was written.
	if writeErr == nil && (w.DryRun || w.Output != "") {
		if err := w.printDraft(con, draft, side); err != nil {
			return err
		}
	}
	if writeErr == nil && !w.DryRun {
		for _, line := range draft.Summary {
			say(w.progress(con), "%s", line)
		}
	}
	for _, note := range draft.Notes {
		con.warn("%s%s", side, note)
	}
	if draft.Skipped != nil {
		return errors.Join(writeErr, errors.New(strings.Join(draft.Skipped, "\n")))
	}
	return writeErr
}

// manifestOf returns the part of a ConfigMap that belongs in Git.
func manifestOf(cm *corev1.ConfigMap) *corev1.ConfigMap {
	cm = cm.DeepCopy()
	delete(cm.Annotations, corev1.LastAppliedConfigAnnotation)
	cm.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}
	cm.ObjectMeta = metav1.ObjectMeta{Name: cm.Name, Namespace: cm.Namespace, Labels: cm.Labels, Annotations: cm.Annotations}
	return cm
}

func (w Writing) printDraft(con Console, draft *edit.Draft, side string) error {
	comments := con.Out
	if w.Output == "json" {
		comments = con.Err
	}
	for _, line := range draft.Summary {
		say(comments, "# %s", line)
	}
	for _, change := range draft.Changes() {
		if change.Now == nil {
			say(comments, "# %sdelete configmap/%s", side, change.Name())
		}
	}
	for _, s := range draft.Endings() {
		say(comments, "# end %s", s.Description)
	}
	var objects []*corev1.ConfigMap
	for _, cm := range draft.Result() {
		manifest := manifestOf(cm)
		annotateManifest(manifest, w.previewed)
		objects = append(objects, manifest)
	}
	if side != "" {
		side = "for " + strings.TrimSuffix(side, ": ")
	}
	return printManifests(con.Out, w.Output, objects, side)
}
