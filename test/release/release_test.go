// Package release_test installs postern as a new user would, and uses it outside the checkout. It builds for this machine only.
package release_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/postern-dev/postern/test/testbed"
)

const (
	module   = "github.com/postern-dev/postern"
	version  = "v0.99.0"
	platform = runtime.GOOS + "/" + runtime.GOARCH
)

// The tests take turns, so that the second finds what the first has compiled.

func TestTheArchiveHoldsAWorkingGatewayItsPluginAndItsLicences(t *testing.T) {
	dist := t.TempDir()
	run(t, testbed.RepoPath(), nil, "make", "dist", "VERSION="+version, "DIST="+dist, "DIST_PLATFORMS="+platform)

	name := fmt.Sprintf("postern_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
	archive := name + ".tar.gz"
	want := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(testbed.ReadFile(t, filepath.Join(dist, archive)))), archive)
	if got := testbed.ReadFile(t, filepath.Join(dist, "postern_"+version+"_checksums.txt")); got != want {
		t.Errorf("the checksums are %q, want %q", got, want)
	}

	run(t, dist, nil, "tar", "-xzf", archive)
	unpacked := filepath.Join(dist, name)
	assertContains(t, testbed.ReadFile(t, filepath.Join(unpacked, "LICENSE")), "Apache License")
	assertContains(t, testbed.ReadFile(t, filepath.Join(unpacked, "THIRD_PARTY_LICENSES")), "==== golang.org/x/crypto@")
	assertContains(t, run(t, dist, nil, filepath.Join(unpacked, "kubectl-postern"), "--help"), "kubectl postern")
	assertContains(t, run(t, dist, nil, filepath.Join(unpacked, "kubectl_complete-postern"), "gra"), "grant")
	assertWorks(t, filepath.Join(unpacked, "postern"))
}

func TestGoInstallFromAGitURLGivesAWorkingGateway(t *testing.T) {
	home, repository := t.TempDir(), t.TempDir()
	env := []string{
		"HOME=" + home, "XDG_CONFIG_HOME=" + home, "GIT_CONFIG_GLOBAL=" + home + "/.gitconfig", "GIT_CONFIG_NOSYSTEM=1",
		"GIT_ALLOW_PROTOCOL=file",
	}
	git := func(args ...string) { run(t, repository, env, "git", args...) }
	git("config", "--global", "user.name", "Test")
	git("config", "--global", "user.email", "test@example.com")
	git("config", "--global", "url.file://"+repository+".insteadOf", "https://"+module)
	git("init")
	git("--work-tree", testbed.RepoPath(), "add", "--all") // with edits that are not committed
	git("commit", "--message", "Release")
	git("tag", version)

	// The user's module cache stands in for a proxy. A cache of the test's own keeps the made-up version out of it.
	run(t, testbed.RepoPath(), nil, "go", "mod", "graph") // which fetches every go.mod that go install reads
	run(t, testbed.RepoPath(), nil, "go", "list", "-deps", "./cmd/postern")
	var users struct{ GOMODCACHE, GOCACHE, GOROOT string }
	if err := json.Unmarshal([]byte(run(t, testbed.RepoPath(), nil, "go", "env", "-json")), &users); err != nil {
		t.Fatal(err)
	}
	run(t, home, append(env,
		"GOPRIVATE="+module, "GOPROXY=file://"+users.GOMODCACHE+"/cache/download", "GOSUMDB=off", "GOTOOLCHAIN=local",
		"GOMODCACHE="+home+"/modules", "GOBIN="+home+"/bin", "GOCACHE="+users.GOCACHE,
		"CGO_ENABLED=0", "GOFLAGS=-modcacherw -trimpath", // as for the archive, so that only postern itself is compiled again
	), filepath.Join(users.GOROOT, "bin", "go"), "install", module+"/cmd/postern@"+version)

	assertWorks(t, filepath.Join(home, "bin", "postern"))
}

// assertWorks checks the version, forwards with stock ssh, and cuts that by taking a label off.
func assertWorks(t *testing.T, binary string) {
	t.Helper()
	elsewhere := t.TempDir()
	if got := strings.Fields(run(t, elsewhere, nil, binary, "version")); len(got) != 4 || got[1] != version || got[3] != platform {
		t.Errorf("the version is %q, want %s for %s", got, version, platform)
	}

	key, backend := testbed.NewKey(t), testbed.StartBackend(t)
	grant := testbed.Allows("alice-db", "alice: {dial: [%q]}", backend.Addr)
	dir := testbed.NewDir(t, testbed.Authorized("alice-key", "alice", key.Line), grant)
	sshAddr, local := testbed.FreeAddr(t), testbed.FreeAddr(t)
	serve := testbed.Command(binary, "run", "--dir", dir.Path, "--ssh-listen", sshAddr, "--admin-listen", "127.0.0.1:0")
	serve.Dir, serve.Env = elsewhere, append(os.Environ(), testbed.HomeEnv(t)...)
	gateway := testbed.Gateway{Process: testbed.Start(t, serve), SSHAddr: sshAddr}
	gateway.WaitLog("listening for SSH")

	client := testbed.Start(t, gateway.SSH("alice", key, "-N", "-L", local+":"+backend.Addr))
	testbed.Eventually(t, "ssh listens", func() bool { return testbed.Listening(local) })
	stream := testbed.Dial(t, local)
	stream.AssertAlive()

	grant.Labels = nil
	dir.Apply(grant)
	stream.WaitClosed()
	testbed.Dial(t, local).WaitClosed()
	client.Stderr.WaitFor("prohibited", backend.Addr)
}

// run has no deadline but the test's, as a build with a cold cache takes minutes.
func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testbed.Program(t, program), args...)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GIT_") { // under a git hook, they lead to the user's repository
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(cmd.Env, env...)
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return string(output)
}

func assertContains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q is not in:\n%.500s", part, text)
	}
}
