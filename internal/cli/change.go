package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/internal/amend"
	"github.com/postern-dev/postern/internal/config"
	"github.com/postern-dev/postern/internal/remote"
)

// writeFlags are those of every command that writes ConfigMaps.
type writeFlags struct {
	dryRun  dryRun
	timeout time.Duration
	output  outputFormat
}

func (f *writeFlags) register(cmd *cobra.Command) {
	cmd.Flags().VarPF(&f.dryRun, "dry-run", "", "write nothing, and print the manifests").NoOptDefVal = "true"
	cmd.Flags().DurationVar(&f.timeout, "timeout", 30*time.Second, "how long to wait for the replicas")
	f.output.register(cmd)
}

// dryRun also takes kubectl's values.
type dryRun bool

func (d *dryRun) String() string { return fmt.Sprint(*d) }
func (d *dryRun) Type() string   { return "bool" }

func (d *dryRun) Set(value string) error {
	if *d = dryRun(slices.Contains([]string{"true", "client", "server"}, value)); !*d && value != "false" && value != "none" {
		return errors.New("expected true, client, server, false or none")
	}
	return nil
}

// changeFlags are those of a command that changes access in one cluster.
type changeFlags struct {
	clusterFlags
	writeFlags
	wait bool
	// standsAlone means that a dry run makes sense with no cluster to look at.
	standsAlone bool
	// needsGateway refuses a change that no gateway would read, unless force is set.
	needsGateway, force bool
}

func (f *changeFlags) register(cmd *cobra.Command) {
	f.clusterFlags.register(cmd)
	f.writeFlags.register(cmd)
	cmd.Flags().BoolVar(&f.wait, "wait", false, "return only when every replica has enforced the change")
	cmd.ValidArgsFunction = f.completeUser
}

// change drafts an amendment and writes it. If someone else writes meanwhile, it drafts again.
func (f *changeFlags) change(cmd *cobra.Command, amendment func(*amend.Draft) error) error {
	const attempts = 8
	versions, wrote := remote.Versions{}, false
	for attempt := 1; ; attempt++ {
		gateway, snapshot, err := f.snapshot(cmd.Context())
		if named := f.kubeconfig+f.context != ""; err != nil && bool(f.dryRun) && f.standsAlone && !named {
			warn(cmd, "drafting as for an empty namespace: %v", err)
			snapshot = &remote.Snapshot{Settings: config.Settings{LabelKey: string(f.labelKey), SocketDir: config.DefaultSocketDir, Namespace: f.namespace}}
		} else if err != nil {
			return err
		}
		draft := amend.NewDraft(snapshot.ConfigMaps, snapshot.Settings, time.Now())
		if gateway != nil {
			draft.Location = amend.Location{Name: gateway.Where(), Flags: f.given()}
		}
		if err := amendment(draft); err != nil {
			return err
		}
		if f.dryRun {
			if err == nil && gateway.Doubt(snapshot) != nil {
				warn(cmd, "%v", gateway.Doubt(snapshot))
			}
			return f.tell(cmd, draft, "", nil)
		}
		unread := gateway.Unread(snapshot)
		if unread != nil && f.needsGateway && !f.force && !f.wait {
			return fmt.Errorf("%w\nnothing was written (--force writes it all the same)", unread)
		}
		wrote = wrote || draft.Changes() != nil
		if err = f.write(cmd, gateway, draft, versions, ""); remote.Outdated(err) && attempt < attempts {
			continue
		}
		if err := f.tell(cmd, draft, "", err); err != nil {
			return err
		}
		if !wrote && f.output == "" {
			say(cmd.OutOrStdout(), "nothing to change in %s", gateway.Where())
		} else if f.output == "" {
			say(cmd.OutOrStdout(), "written to %s", gateway.Where())
		}
		if f.wait && unread != nil {
			return fmt.Errorf("the change is written, but %w", unread)
		} else if f.wait {
			return f.await(cmd, gateway, versions, config.Authorized, config.Allows)
		} else if doubt := gateway.Doubt(snapshot); doubt != nil {
			warn(cmd, "%v", doubt)
		}
		return nil
	}
}

// write goes on past a ConfigMap that fails: as much as can be is revoked.
func (f *writeFlags) write(cmd *cobra.Command, gateway *remote.Gateway, draft *amend.Draft, versions remote.Versions, side string) (failures error) {
	for _, change := range draft.Changes() {
		err := gateway.Write(cmd.Context(), change, versions)
		done := "configured"
		if change.Was == nil {
			done = "created"
		} else if change.Now == nil {
			done = "deleted"
		}
		if failures = errors.Join(failures, err); err != nil && change.Was == nil {
			break // what follows may rest on it
		} else if err == nil && f.output == "" {
			say(cmd.OutOrStdout(), "%sconfigmap/%s %s", side, change.Name(), done)
		}
	}
	return failures
}

// tell prints a draft's notes and, where asked for, its manifests. It fails if the
// write did, or something is left undone.
func (f *writeFlags) tell(cmd *cobra.Command, draft *amend.Draft, side string, writeErr error) error {
	// After a failed write, manifests would pass for what is written.
	if writeErr == nil && (f.dryRun || f.output != "") {
		if err := f.printManifests(cmd, draft, side); err != nil {
			return err
		}
	}
	for _, note := range draft.Notes {
		warn(cmd, "%s%s", side, note)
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

func (f *writeFlags) printManifests(cmd *cobra.Command, draft *amend.Draft, side string) error {
	out, remarks := cmd.OutOrStdout(), cmd.OutOrStdout()
	list := struct {
		metav1.TypeMeta
		Items []configMapManifest `json:"items"`
	}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, []configMapManifest{}}
	for _, cm := range draft.Result() {
		list.Items = append(list.Items, manifestOf(cm))
	}
	if f.output == "json" {
		remarks = cmd.ErrOrStderr()
	}
	for _, change := range draft.Changes() {
		if change.Now == nil {
			say(remarks, "# %sdelete configmap/%s", side, change.Name())
		}
	}
	if f.output == "json" {
		return printData(out, f.output, list)
	}
	for _, item := range list.Items {
		if say(out, "---"); side != "" {
			say(out, "# for %s", strings.TrimSuffix(side, ": "))
		}
		if err := printData(out, cmp.Or(f.output, "yaml"), item); err != nil {
			return err
		}
	}
	return nil
}

func (f *writeFlags) await(cmd *cobra.Command, gateway *remote.Gateway, versions remote.Versions, kinds ...config.Kind) error {
	err := gateway.Mark(cmd.Context(), versions, kinds...)
	var replicas []remote.Replica
	if err == nil {
		replicas, err = gateway.Wait(cmd.Context(), versions, f.timeout)
	}
	if err != nil {
		return fmt.Errorf("the change is written, but %w", err)
	}
	var names []string
	for _, r := range replicas {
		names = append(names, r.Pod)
	}
	if f.output == "" {
		say(cmd.OutOrStdout(), "enforced by every replica: %s", strings.Join(names, ", "))
	}
	return nil
}
