package manifests

import (
	"regexp"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func TestEveryExamplePassesCheckOnceFilledIn(t *testing.T) {
	t.Parallel()
	key := testbed.NewKey(t)
	blanks := map[string]string{
		"FILL-IN-IMAGE":              "postern",
		"FILL-IN-[A-Z]+-PUBLIC-KEY":  key.Line,
		"FILL-IN-[A-Z]+-FINGERPRINT": key.Fingerprint,
		"FILL-IN-[A-Z]+-ADDRESS":     "gateway.example",
	}
	for _, dir := range kustomizations(t, testbed.RepoPath("examples")) {
		t.Run(strings.TrimPrefix(dir, testbed.RepoPath()+"/"), func(t *testing.T) {
			t.Parallel()
			built := build(t, dir)
			if check(t, built).Wait() == 0 {
				t.Error("it passes with its blanks, so one could be overlooked")
			}
			for blank, value := range blanks {
				built = regexp.MustCompile(blank).ReplaceAllLiteralString(built, value)
			}
			if strings.Contains(built, "FILL-IN") {
				t.Errorf("it has a blank that examples/README.md does not explain:\n%s", built)
			}
			if process := check(t, built); process.Wait() != 0 || process.Stdout.String() != "" {
				t.Errorf("postern check says: %s", process.Stdout)
			}
		})
	}
}

func TestEditingAGeneratedConfigMapCannotLeaveTheOldOneBehind(t *testing.T) {
	t.Parallel()
	ns := restrictedNamespace(t)
	ns.InstallFrom(t, ns.Overlay(t, testbed.RepoPath("examples", "bastion")))
	for _, name := range []string{"alice", "dba"} {
		if _, err := ns.ConfigMaps().Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			t.Errorf("want a name with no hash: %v", err)
		}
	}
}

func check(t *testing.T, manifests string) *testbed.Process {
	t.Helper()
	cmd := testbed.Postern(t, "check", "-")
	cmd.Stdin = strings.NewReader(manifests)
	return testbed.Run(t, cmd)
}
