package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/postern-dev/postern/internal/cli/edit"
	"github.com/postern-dev/postern/internal/kube/manifest"
	"github.com/postern-dev/postern/internal/policy/access"
	"github.com/postern-dev/postern/internal/policy/catalog"
	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A folder holds the ConfigMaps of a gateway that runs with --dir.
type folder struct {
	path   string
	reader manifest.Reader
	files  []manifest.File
	claim  configmap.Claim // for new files
}

// applyToFolder is apply for the files in Folder.Dir. It can create any ConfigMap, but change only the allows of one.
func (c Change) applyToFolder(ctx context.Context, con Console, p plan) error {
	if c.Wait {
		return errors.New("--wait needs a cluster, because a gateway on a folder does not report what it enforces")
	}
	c.Folder.Cluster = c.Cluster
	settings, err := c.Folder.folderSettings()
	if err != nil {
		return err
	}
	f := folder{path: c.Folder.Dir, reader: manifest.Reader{LabelKey: settings.LabelKey}, claim: c.localClaim()}
	if f.files, err = f.reader.Read([]string{f.path + string(filepath.Separator)}, nil); err != nil { // the separator refuses a file
		return err
	}
	draft := edit.NewDraft(f.configMaps(con), settings, time.Now())
	draft.Location.Name = "the folder " + f.path
	if p.endsRecords {
		draft.Inventory.SignIns = readStateDir(c.Folder.StateDir)
	}
	if err := p.edit(draft); err != nil {
		return err
	}
	if c.DryRun {
		c.previewed = c.previewClaim(ctx, con, nil)
		return c.report(con, draft, "", nil)
	}

	outcome := "nothing to change in"
	for _, change := range draft.Changes() {
		if change.Was != nil && c.Reason != "" {
			con.warn("the reason is not recorded for %s, because in a folder only a new file gets one", change.Name())
		}
		done, failure := f.write(change)
		for _, line := range done {
			say(c.progress(con), "%s", line)
		}
		outcome, err = "written to", errors.Join(err, failure)
	}
	for _, s := range draft.Endings() {
		if failure := os.Remove(filepath.Join(c.Folder.StateDir, s.Record+".json")); failure != nil && !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
			continue
		}
		outcome = "written to"
		say(c.progress(con), "ended %s", s.Description)
	}
	if err := c.report(con, draft, "", err); err != nil {
		return err
	}
	say(c.progress(con), "%s %s", outcome, draft.Location.Name)
	return nil
}

// configMaps returns those that can be edited, and warns of the others.
func (f folder) configMaps(con Console) (all []*corev1.ConfigMap) {
	for _, doc := range manifest.Combine(f.files) {
		if doc.Fault == "" && !doc.StandIn {
			all = append(all, configMapOf(doc))
		} else if !doc.StandIn {
			con.warn("%s is left out: %s", doc.Name, doc.Fault)
		}
	}
	for _, file := range f.files {
		if file.Err != nil {
			con.warn("%s is left out: %v", file.Name, file.Err)
		}
	}
	return all
}

func configMapOf(doc configmap.Document) *corev1.ConfigMap {
	cm := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: doc.Name, Labels: doc.Labels}, Data: map[string]string{}, BinaryData: map[string][]byte{},
	}
	for _, value := range doc.Values {
		if value.Binary {
			cm.BinaryData[value.Key] = []byte(value.Text)
		} else {
			cm.Data[value.Key] = value.Text
		}
	}
	return cm
}

// write makes a change in every file that has the ConfigMap, and says what it did.
func (f folder) write(change edit.Change) (done []string, failures error) {
	if change.Was == nil {
		path, err := f.create(change.Now)
		if err != nil {
			return nil, err
		}
		return []string{"configmap/" + change.Name() + " created in " + path}, nil
	}
	verb := " configured in "
	if change.Now == nil {
		verb = " deleted from "
	}
	for _, file := range f.files {
		if !slices.ContainsFunc(file.ConfigMaps, func(doc configmap.Document) bool { return doc.Name == change.Name() }) {
			continue
		}
		if err := f.rewrite(file.Name, change); err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot change %s in %s: %w", change.Name(), file.Name, err))
		} else {
			done = append(done, "configmap/"+change.Name()+verb+file.Name)
		}
	}
	return done, failures
}

// create writes a new file, and replaces none.
func (f folder) create(cm *corev1.ConfigMap) (path string, err error) {
	cm = manifestOf(cm)
	cm.Namespace = ""
	annotateManifest(cm, f.claim)
	content, err := yaml.Marshal(cm)
	if err != nil {
		return "", err
	}
	path = filepath.Join(f.path, cm.Name+".yaml")
	for n := 2; exists(path); n++ {
		path = filepath.Join(f.path, fmt.Sprintf("%s-%d.yaml", cm.Name, n))
	}
	return path, replaceFile(path, content, 0o644) // the gateway may run as another user
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// rewrite reads the file again, and writes it only if the gateway would then read exactly the change.
func (f folder) rewrite(path string, change edit.Change) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	want := f.reader.Parse(path, content).ConfigMaps
	i := slices.IndexFunc(want, func(doc configmap.Document) bool { return sameData(doc, catalog.DocumentOf(change.Was)) })
	switch {
	case i < 0:
		return errors.New("it was edited meanwhile (try again)")
	case change.Now == nil:
		want[i].Values = nil
	default:
		want[i] = catalog.DocumentOf(change.Now)
	}
	edited := change.InManifests(string(content))
	got := f.reader.Parse(path, []byte(edited))
	want = slices.DeleteFunc(want, configmap.Document.Empty)
	if got.Err != nil || !slices.EqualFunc(slices.DeleteFunc(got.ConfigMaps, configmap.Document.Empty), want, sameData) {
		return fmt.Errorf("edit it by hand, or write its %s as a block (%[1]s: |) in UTF-8", access.AllowsKey)
	}
	if edited == "" {
		return os.Remove(path)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return err
	}
	return replaceFile(path, []byte(edited), info.Mode().Perm())
}

// sameData ignores white space at the end of a value, which depends on how the file quotes it.
func sameData(a, b configmap.Document) bool {
	trimmed := func(doc configmap.Document) (values []configmap.Value) {
		for _, value := range doc.Values {
			if value.Text = strings.TrimRight(value.Text, " \r\n"); value.Text != "" {
				values = append(values, value)
			}
		}
		return values
	}
	return a.Name == b.Name && slices.Equal(trimmed(a), trimmed(b))
}

// replaceFile is atomic, so that a gateway never reads a file without its restrictions. The gateway ignores the hidden draft.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	draft, err := os.CreateTemp(filepath.Dir(path), ".postern-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Chmod(mode), draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
