package e2e

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/postern-dev/postern/test/testbed"
)

func assertMatches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
		t.Errorf("want %s in:\n%s", pattern, text)
	}
}

func TestWhoListsTheGatewayOfOneFolderWithAgeAndBytes(t *testing.T) {
	t.Parallel()
	s, other, began := startSite(t), startSite(t), time.Now()
	s.login().Open(s.backend.Addr).AssertAlive()
	other.login().Open(other.backend.Addr).AssertAlive()

	table := testbed.MustRun(t, testbed.Postern(t, "who", "--dir", s.dir.Path))
	assertMatches(t, table, `^alice +login +127.0.0.1:\d+ +- +\d+s +- +- +alice-key`)
	assertMatches(t, table, `^alice +stream +127.0.0.1:\d+ +`+s.backend.Addr+` +\d+s +27 +27 +alice-db`)
	if strings.Contains(table, other.backend.Addr) {
		t.Errorf("it lists another folder's gateway:\n%s", table)
	}

	var listings []struct{ Open []struct{ Since time.Time } }
	must(t, json.Unmarshal([]byte(testbed.MustRun(t, testbed.Postern(t, "who", "--local", "-o", "json"))), &listings))
	if len(listings) != 2 || len(listings[0].Open) != 2 || listings[0].Open[0].Since.Before(began) {
		t.Errorf("got %+v, want two gateways, each with a new login and a stream", listings)
	}
	assertMentions(t, testbed.Run(t, testbed.Postern(t, "who", "bob", "--local")).Stderr.String(), "nothing is open")

	s.Kill()
	if who := testbed.Run(t, testbed.Postern(t, "who", "--dir", s.dir.Path)); who.Wait() != 1 || !who.Stderr.Contains("no gateway") {
		t.Error("a dead gateway is not reported as missing")
	}
}

func TestControlSocketIsForItsOwnerAlone(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	testbed.Eventually(t, "who answers", func() bool { return testbed.Run(t, testbed.Postern(t, "who", "--dir", s.dir.Path)).Wait() == 0 })
	sockets := 0
	must(t, filepath.Walk(testbed.Home(t), func(path string, info fs.FileInfo, err error) error {
		if err != nil || info.Mode().Type() != fs.ModeSocket {
			return err
		}
		sockets++
		folder, err := os.Stat(filepath.Dir(path))
		if err == nil && (info.Mode().Perm() != 0o600 || folder.Mode().Perm() != 0o700) {
			t.Errorf("%s has mode %s, in a folder of mode %s", path, info.Mode(), folder.Mode())
		}
		return err
	}))
	if sockets != 1 {
		t.Errorf("found %d sockets, want one", sockets)
	}
}

func TestWhoAndTheAuditLogKeepAClientsTextAsText(t *testing.T) {
	t.Parallel()
	const steering = "\u009b2J\u202e\x7f" // none of which JSON must escape
	s := startSite(t)
	socket := s.socket("db" + steering)
	testbed.Serve(t, testbed.Listen(t, socket), testbed.Echo)
	s.allow("dial: [%+q]", "unix://"+socket)
	authority := testbed.NewKey(t)
	s.apply(testbed.Authorized("company", "*", "cert-authority "+authority.Line))
	_, _ = s.TryLogin("eve"+steering, authority.Certify(t, "-n", "eve"+steering)) // either way it is on record
	client := s.login()
	client.AssertRefused("\x1bc\n" + steering + ":80")
	client.Open(socket).AssertAlive()
	s.Stdout.WaitFor(`"event":"open"`)

	shown := map[string]string{"the audit log": s.Stdout.String()}
	for _, format := range []string{"", "json", "yaml"} {
		who := testbed.Postern(t, "who", "--local")
		if format != "" {
			who.Args = append(who.Args, "-o", format)
		}
		shown["who "+format] = testbed.MustRun(t, who)
	}
	for name, text := range shown {
		if assertMentions(t, text, "2J"); strings.ContainsAny(text, "\x1b\u009b\u202e\x7f") {
			t.Errorf("%s can steer a terminal: %q", name, text)
		}
	}
}

func TestWhoAsksAReplicaInAPodThroughExec(t *testing.T) {
	t.Parallel()
	s := newClusterSite(t)
	spec := &s.installation.Deployment.Spec.Template.Spec
	sidecar := corev1.Container{Name: "mesh", Image: "mesh", SecurityContext: spec.Containers[0].SecurityContext}
	spec.Containers = append(spec.Containers, sidecar)
	pod := s.installation.NewPod(t)
	s.gateway = s.installation.Start(t, pod)
	s.waitReady()
	who := func(account testbed.Account) *testbed.Process {
		cmd := testbed.Postern(t, "who", "-n", s.ns.Name, "--kubeconfig", account.Kubeconfig(t))
		elsewhere := t.TempDir() // as on another machine, which has no socket of the gateway's
		cmd.Env = append(cmd.Env, "HOME="+elsewhere, "XDG_CACHE_HOME="+elsewhere)
		return testbed.Run(t, cmd)
	}
	admin := s.ns.Cluster.Admin
	testbed.Eventually(t, "who names the replica that it cannot ask", func() bool {
		return who(admin).Stderr.Contains("cannot ask replica " + pod.Name)
	})

	s.installation.ServeExec(t, pod, "postern")
	assertMatches(t, who(admin).Stdout.String(), `^bob +stream .* bob-web +`+pod.Name+` +\w+-\d+$`)
	assertMatches(t, who(execOperator(t, s.ns)).Stdout.String(), `^bob +stream `)
	assertMentions(t, who(s.installation.Account).Stderr.String(), "cannot ask replica "+pod.Name, "pods/exec")

	s.gateway.Kill()
	assertMentions(t, who(admin).Stderr.String(), "cannot ask replica "+pod.Name, "no gateway run by this user answers")
}

// execOperator has the least that kubectl exec takes, and may list Leases.
func execOperator(t *testing.T, ns *testbed.Namespace) testbed.Account {
	t.Helper()
	account, rbac := ns.ServiceAccount(t, "operator"), ns.Cluster.Client.RbacV1()
	meta := metav1.ObjectMeta{Name: "operator"}
	_, err := rbac.Roles(ns.Name).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"get"}},
		{APIGroups: []string{""}, Resources: []string{"pods/exec"}, Verbs: []string{"create"}},
		{APIGroups: []string{"coordination.k8s.io"}, Resources: []string{"leases"}, Verbs: []string{"list"}},
	}}, metav1.CreateOptions{})
	must(t, err)
	_, err = rbac.RoleBindings(ns.Name).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: ns.Name, Name: "operator"}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: "operator"},
	}, metav1.CreateOptions{})
	must(t, err)
	testbed.Eventually(t, "the Role has taken effect", func() bool {
		return account.Can(t, authorizationv1.ResourceAttributes{Namespace: ns.Name, Resource: "pods", Verb: "get"})
	})
	return account
}
