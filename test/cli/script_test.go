// Package cli runs each testdata/*.txtar as a script (see testscript), against the built binary and
// a real API server. A script has postern and kubectl on its PATH, and a namespace of its own, $NS,
// in which $KUBECONFIG makes it the admin.
package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/postern-dev/postern/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{Dir: "testdata", Setup: setUp, Cmds: commands, RequireUniqueNames: true})
}

// A script holds what one run of a file has created so far, by the names that the file gave.
type script struct {
	*testscript.TestScript
	t testing.TB
	// negated is set while a command runs that was written after "!".
	negated bool

	namespace    *testbed.Namespace
	installation *testbed.Installation // see installed
	replicas     map[string]*testbed.Gateway
	keys         map[string]testbed.Key
	streams      map[string]*testbed.Stream
}

type scriptKey struct{}

func setUp(env *testscript.Env) error {
	t := env.T().(testing.TB)
	s := &script{
		t: t, namespace: testbed.SharedCluster(t).NewNamespace(t),
		replicas: map[string]*testbed.Gateway{}, keys: map[string]testbed.Key{}, streams: map[string]*testbed.Stream{},
	}
	env.Values[scriptKey{}] = s
	admin := s.namespace.Cluster.Admin
	admin.Namespace = s.namespace.Name
	path := []string{filepath.Dir(testbed.Binary(t)), filepath.Dir(testbed.Tool(t, "kubectl")), env.Getenv("PATH")}
	env.Setenv("PATH", strings.Join(path, string(os.PathListSeparator)))
	env.Setenv("HOME", t.TempDir()) // for kubectl's cache
	env.Setenv("KUBECONFIG", admin.Kubeconfig(t))
	env.Setenv("NS", s.namespace.Name)
	env.Setenv("REPO", testbed.RepoPath())
	env.Setenv("BINARY", testbed.Binary(t))
	env.Setenv("GORACE", "atexit_sleep_ms=0")
	return nil
}

var commands = map[string]func(*testscript.TestScript, bool, []string){}

// register adds a command; call it from any file's init. usage is such as "[!] name ARG [MORE...]",
// and says whether the command may be negated and how many arguments it takes.
func register(usage string, run func(s *script, args []string)) {
	form, negatable := strings.CutPrefix(usage, "[!] ")
	words := strings.Fields(form)
	most := len(words) - 1
	least := most - strings.Count(form, " [")
	commands[words[0]] = func(ts *testscript.TestScript, negated bool, args []string) {
		if negated && !negatable || len(args) < least || len(args) > most && !strings.Contains(form, "...") {
			ts.Fatalf("usage: %s", usage)
		}
		s := ts.Value(scriptKey{}).(*script)
		s.TestScript, s.negated = ts, negated
		run(s, args)
	}
}

// named returns what an earlier command made.
func named[T any](s *script, made map[string]T, name string) T {
	value, found := made[name]
	if !found {
		s.Fatalf("nothing of that kind is named %s", name)
	}
	return value
}
