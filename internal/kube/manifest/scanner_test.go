package manifest

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/postern-dev/postern/internal/policy/configmap"
)

// A folder starts with the ConfigMaps "grant" and, in team/limits.yaml, "limits".
type folder struct {
	*Scanner
	t *testing.T
}

func newFolder(t *testing.T) folder {
	f := folder{NewScanner(filepath.Join(t.TempDir(), "config"), labelKey), t}
	f.fill()
	return f
}

func (f folder) fill() {
	f.write("grant.yaml", strings.NewReplacer("limits", "grant", "deny", "dial").Replace(limits))
	f.write("team/limits.yaml", limits)
}

func (f folder) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f folder) write(name, text string) {
	path := filepath.Join(f.dir, name)
	f.must(os.MkdirAll(filepath.Dir(path), 0o700))
	f.must(os.WriteFile(path, []byte(text), 0o600))
}

func (f folder) remove(name string) { f.must(os.RemoveAll(filepath.Join(f.dir, name))) }

func (f folder) link(name, target string) {
	f.remove(name)
	f.must(os.Symlink(target, filepath.Join(f.dir, name)))
}

func (f folder) scan() (changed bool) {
	f.t.Helper()
	change, err := f.sweep()
	f.must(err)
	return len(change.Before)+len(change.After) > 0
}

func (f folder) configMaps() []configmap.Document {
	names := map[string]bool{}
	for name := range f.holders {
		names[name] = true
	}
	return f.named(names)
}

// sweep scans like a gateway that gets no events.
func (f folder) sweep() (Change, error) {
	return f.Scan(f.t.Context(), func() []string { return f.Sweep(100) }, func(string) {})
}

// expect scans, and checks that exactly these ConfigMaps are valid and that a Fault contains the text. Empty text means no Fault.
func (f folder) expect(fault string, valid ...string) {
	f.t.Helper()
	f.scan()
	var names []string
	var faults string
	for _, doc := range f.configMaps() {
		if faults += doc.Fault; doc.Fault == "" {
			names = append(names, doc.Name)
		}
	}
	if !slices.Equal(names, valid) || !strings.Contains(faults, fault) || fault == "" && faults != "" {
		f.t.Errorf("got %q and the faults %q, want %q and %q", names, faults, valid, fault)
	}
	if f.scan() {
		f.t.Error("a second scan found a change")
	}
}

// breakages make team/limits.yaml unreadable. File permissions would not stop root.
var breakages = map[string]func(folder){
	"dangling file":   func(f folder) { f.link("team/limits.yaml", "nowhere") },
	"looping file":    func(f folder) { f.link("team/limits.yaml", "limits.yaml") },
	"dangling folder": func(f folder) { f.link("team", "nowhere") },
	"looping folder":  func(f folder) { f.link("team", "team") },
	"permission denied": func(f folder) {
		f.write("team/limits.yaml", limits+"# edited\n")
		f.readFile = func(path string) ([]byte, error) {
			if filepath.Base(path) == "limits.yaml" {
				return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrPermission}
			}
			return os.ReadFile(path)
		}
	},
}

func TestAnUnreadableEntryIsAnInvalidEditOfWhatItHeld(t *testing.T) {
	for name, breakage := range breakages {
		for state, text := range map[string]string{"valid": limits, "broken": "data: [\n" + limits} {
			t.Run(name+", was "+state, func(t *testing.T) {
				f := newFolder(t)
				f.write("team/limits.yaml", text)
				f.scan()

				breakage(f)
				f.expect("team", "grant")
				f.remove("grant.yaml")
				f.expect("team")
				if !restrictsAlice(f.configMaps()) {
					t.Error("the restriction is lifted")
				}

				f.remove("team")
				f.expect("")
			})
		}
	}
}

func TestAnUnreadableEntryFailsTheFirstScan(t *testing.T) {
	for name, breakage := range breakages {
		f := newFolder(t)
		breakage(f)
		if _, err := f.sweep(); err == nil || !strings.Contains(err.Error(), "team") {
			t.Errorf("%s: got %v, want an error that names the entry", name, err)
		}
	}
}

func TestAFailedReadIsTriedAgainThoughTheFileIsUnchanged(t *testing.T) {
	f := newFolder(t)
	f.scan()
	breakages["permission denied"](f)
	f.expect("permission denied", "grant")
	f.readFile = os.ReadFile
	f.expect("", "grant", "limits")
}

func TestAFolderThatIsGoneCountsAsEmpty(t *testing.T) {
	f := newFolder(t)
	f.scan()
	f.remove("")
	f.expect("counts as empty")
	if slices.ContainsFunc(f.configMaps(), func(doc configmap.Document) bool { return len(doc.Values) > 0 }) {
		t.Errorf("got %+v", f.configMaps())
	}
	f.fill()
	f.expect("", "grant", "limits")
}

func TestAFolderThatIsReplacedInTwoStepsIsNeverEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFolder(t)
		f.scan()
		f.must(os.Rename(f.dir, f.dir+".old"))
		back := time.AfterFunc(5*settleTime+time.Millisecond, f.fill)
		defer back.Stop()
		f.expect("", "grant", "limits")
	})
}

func TestHiddenNamesAndLinksToAParentAreSkipped(t *testing.T) {
	f := newFolder(t)
	f.link(".#grant.yaml", "editor@host.123")
	f.link("team/up", "..")
	f.write("notes.txt", limits)
	f.expect("", "grant", "limits")
}

func TestAnEditInPlaceIsSeenThoughSizeAndModificationTimeStay(t *testing.T) {
	f := newFolder(t)
	f.scan()
	path := filepath.Join(f.dir, "team/limits.yaml")
	before, err := os.Stat(path)
	f.must(err)
	f.write("team/limits.yaml", strings.Replace(limits, "limits", "bounds", 1))
	f.must(os.Chtimes(path, before.ModTime(), before.ModTime()))
	f.expect("", "grant", "bounds")
}

func TestAnEditRereadsOnlyTheFilesThatChanged(t *testing.T) {
	f := newFolder(t)
	f.write("copy.yaml", limits)
	f.scan()
	resolved, err := filepath.EvalSymlinks(f.dir)
	f.must(err)

	f.remove("grant.yaml") // this causes no event
	f.write("copy.yaml", strings.Replace(limits, "alice", "bob", 1))
	change, err := f.Scan(t.Context(), func() []string { return f.Notified(filepath.Join(resolved, "copy.yaml")) },
		func(folder string) { t.Errorf("%s was listed again", folder) })
	f.must(err)
	if len(change.Before) != 1 || len(change.After) != 2 || !strings.Contains(change.After[0].Fault, "defined twice") {
		t.Errorf("got %+v, want only the two that now clash", change)
	}
}

func TestASweepIsBoundedAndReachesEveryFileInTurn(t *testing.T) {
	f := newFolder(t)
	f.scan()
	f.write("grant.yaml", "")
	f.write("team/limits.yaml", "")
	var found []string
	for range 4 { // two folders and two files
		paths := f.Sweep(1)
		if len(paths) > 1 {
			t.Errorf("one step found %q", paths)
		}
		found = append(found, paths...)
	}
	if len(found) != 2 {
		t.Errorf("found %q, want both files", found)
	}
}
