package e2e

import (
	"encoding/json"
	"os/user"
	"slices"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/postern-dev/postern/internal/audit/format"
	"github.com/postern-dev/postern/test/testbed"
)

// awaitLine returns the first line of the audit log that has an event and all of parts.
func awaitLine(t *testing.T, g *testbed.Gateway, event string, parts ...string) (line format.Line) {
	t.Helper()
	must(t, json.Unmarshal([]byte(g.Stdout.WaitFor(append(parts, `"event":"`+event+`"`)...)), &line))
	return line
}

func assertAuthor(t *testing.T, line format.Line, author string, from format.AuthorSource, reason string) {
	t.Helper()
	if line.Author != author || line.AuthorFrom != from || line.Reason != reason {
		t.Errorf("want %q (%s) and %q in %+v", author, from, reason, line)
	}
}

func TestTheAuditLogOfAFolderSaysWhoHasAccessFromStartToStop(t *testing.T) {
	t.Parallel()
	s, ca := startSite(t, "--pod-name", "gate-0", "--drain-timeout", "0s"), testbed.NewKey(t)
	items := awaitLine(t, s.Gateway, format.Baseline, "alice-db").Items
	if len(items) != 1 || items[0].User != "alice" || items[0].Target != s.backend.Addr {
		t.Errorf("the baseline has %+v", items)
	}

	me, err := user.Current()
	must(t, err)
	grant := func(args ...string) string {
		return testbed.MustRun(t, testbed.Postern(t, append([]string{"grant", "bob", "web:80", "--dry-run"}, args...)...))
	}
	if plain := grant(); strings.Contains(plain, "annotations") {
		t.Errorf("without a reason, a dry run prints:\n%s", plain)
	}
	manifest := grant("--reason", "ticket 7\n\x1b[2J")
	s.dir.Write("bob.yaml", manifest)
	assertAuthor(t, awaitLine(t, s.Gateway, format.Change, "web:80"), me.Username, format.Caller, `ticket 7\n\x1b[2J`)
	s.dir.Write("bob.yaml", strings.ReplaceAll(manifest, "web:80", "vault:8200"))
	assertAuthor(t, awaitLine(t, s.Gateway, format.Change, "vault:8200"), "", "", "")

	leaked := testbed.NewKey(t)
	testbed.MustRun(t, testbed.Postern(t, "revoke", "--key", leaked.Fingerprint, "--dir", s.dir.Path, "--reason", "leaked"))
	assertAuthor(t, awaitLine(t, s.Gateway, format.Change, leaked.Fingerprint), me.Username, format.Caller, "leaked")

	s.apply(testbed.Authorized("ca", "*", "cert-authority "+ca.Line))
	s.Login("alice", ca.Certify(t, "-n", "alice", "-I", "laptop\x1b", "-z", "18446744073709551615")).Open(s.backend.Addr).Close()
	if got := awaitLine(t, s.Gateway, format.Login, "certID"); got.CertID != `laptop\x1b` || got.CertSerial != "18446744073709551615" ||
		got.CA != ca.Fingerprint {
		t.Errorf("the login is %+v", got)
	}
	if got := awaitLine(t, s.Gateway, format.Open); got.Grant != s.backend.Addr || got.Grantee != "alice" {
		t.Errorf("the stream is %+v", got)
	}

	s.Signal(syscall.SIGTERM)
	s.Wait()
	start, stop, lines := awaitLine(t, s.Gateway, format.Start), awaitLine(t, s.Gateway, format.Stop), s.Stdout.Lines()
	ofProcess := s.Stdout.Lines(`"replica":"gate-0","instance":"` + start.Instance + `"`)
	if start.Seq != 1 || stop.Seq != uint64(len(lines)) || len(ofProcess) != len(lines) {
		t.Errorf("the log is:\n%s", s.Stdout)
	}
}

func TestAChangeNamesTheCallerOfACommandAndOtherwiseTheFieldManager(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start()
	s.ns.Permit(t, "ann", "get", "list", "create", "update", "delete")
	kubeconfig, ann := s.ns.ServiceAccount(t, "ann").Kubeconfig(t), "system:serviceaccount:"+s.ns.Name+":ann"
	run := func(args ...string) {
		testbed.MustRun(t, testbed.Postern(t, append(args, "--kubeconfig", kubeconfig, "-n", s.ns.Name)...))
	}
	change := func(parts ...string) format.Line { return awaitLine(t, s.gateway, format.Change, parts...) }

	run("grant", "carol", "192.0.2.1:1", "--for", "1h", "--reason", "first")
	granted := change("192.0.2.1:1")
	assertAuthor(t, granted, ann, format.Caller, "first")
	run("grant", "carol", "192.0.2.1:1", "--for", "2h")
	assertAuthor(t, change(`"lost"`, "192.0.2.1:1"), ann, format.Caller, "")

	patch := func(body string) {
		_, err := s.ns.ConfigMaps().Patch(t.Context(), granted.ConfigMap, types.MergePatchType, []byte(body),
			metav1.PatchOptions{FieldManager: "kubectl-edit"})
		must(t, err)
	}
	patch(`{"data": {"allows": "carol: {dial: [192.0.2.3:1, 192.0.2.4:1]}"}}`)
	assertAuthor(t, change("192.0.2.3:1"), "kubectl-edit", format.FieldManager, "")
	run("revoke", "carol", "192.0.2.3:1", "--reason", "second")
	assertAuthor(t, change("second", "192.0.2.3:1"), ann, format.Caller, "second")
	s.restart()
	assertAuthor(t, awaitLine(t, s.gateway, format.Baseline, "192.0.2.4:1"), ann, format.Caller, "second")
	patch(`{"metadata": {"labels": null}}`)
	assertAuthor(t, change(`"deleted":true`, "192.0.2.4:1"), "", "", "")

	run("lock", "dave", "--force", "--reason", "lost laptop")
	assertAuthor(t, change(`"gained"`, `"lock"`), ann, format.Caller, "lost laptop")
	run("unlock", "dave", "--reason", "found it")
	assertAuthor(t, change(`"deleted":true`, `"lock"`), ann, format.Caller, "found it")
	run("revoke", "bob", "--reason", "left")
	assertAuthor(t, change(`"lost"`, s.bobKey.Fingerprint), ann, format.Caller, "left")
	assertAuthor(t, change(`"lost"`, s.web.Addr), ann, format.Caller, "left")
}

func TestAChangeSaysWhoGainedAServiceByItsLabel(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	s.start(testbed.Allows("dev", `group:dev: {services: [{namespace: %s, selector: "access=dev"}]}`, s.ns.Name))
	services := s.ns.Cluster.Client.CoreV1().Services(s.ns.Name)
	_, err := services.Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: "db", Labels: map[string]string{"app": "db"}},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": "db"}, Ports: []corev1.ServicePort{{Port: 5432}}},
	}, metav1.CreateOptions{FieldManager: "helm"})
	must(t, err)
	label := func(value string) {
		_, err := services.Patch(t.Context(), "db", types.MergePatchType, []byte(`{"metadata": {"labels": {"access": `+value+`}}}`),
			metav1.PatchOptions{FieldManager: "kubectl-label"})
		must(t, err)
	}
	awaitLine(t, s.gateway, format.BaselineEnd)
	label(`"dev"`)
	gained := awaitLine(t, s.gateway, format.Change, `"gained"`)
	if item := gained.Gained[0]; gained.Service != s.ns.Name+"/db" || item.Group != "dev" || !slices.Equal(item.Ports, []uint16{5432}) {
		t.Errorf("got %+v", gained)
	}
	if !strings.Contains(gained.Author, "kubectl-label") { // with helm, if both writes came in one batch
		t.Errorf("the author is %q", gained.Author)
	}
	label("null")
	assertAuthor(t, awaitLine(t, s.gateway, format.Change, `"lost"`, `"selected"`), "", "", "")
}

func TestEveryReplicaRecordsAnApprovalAsAChange(t *testing.T) {
	t.Parallel()
	s := newApprovalPair(t, byDBA)
	if offer := awaitLine(t, s.other, format.Baseline, `"prod"`).Items[0]; offer.Needs == nil || offer.Needs.By[0] != "group:dba" {
		t.Errorf("the offer is %+v", offer)
	}
	ann := s.at(s.leader, "ann")
	id := s.ask(ann, "--reason outage")
	s.at(s.leader, "bob").MustRun("approve "+id, "")
	for _, replica := range []*testbed.Gateway{s.leader, s.other} {
		line := awaitLine(t, replica, format.Change, `"gained"`, id)
		assertAuthor(t, line, "bob", format.Gateway, "outage")
		if item := line.Gained[0]; item.Approval != id || item.User != "ann" || item.Target != s.db.Addr {
			t.Errorf("got %+v", item)
		}
	}
	ann.MustRun("withdraw "+id, "")
	awaitLine(t, s.other, format.Change, `"lost"`, id)
}
