//go:build linux

package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const (
	// roleVariable tells the test binary why it was started again.
	roleVariable = "CONFORMANCE_ROLE"
	// crdVariable hands the node the folder of the Gateway API's CRDs.
	crdVariable = "CONFORMANCE_CRDS"

	// isolated gives a process its own network, mounts and process IDs. When the first process of
	// such a namespace ends, however it ends, the kernel kills the rest and frees all three.
	isolated = syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID
)

// TestMain runs the tests in a second, isolated copy of the binary: the node. No packet can leave it.
func TestMain(m *testing.M) {
	var err error
	switch os.Getenv(roleVariable) {
	case "container":
		err = becomeContainer()
	case "node":
		if err = becomeNode(); err == nil {
			m.Run()
		}
	default:
		if err = build(); err == nil {
			err = runNode()
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

// build does all that may need the real network, and removes the results of the last run.
func build() error {
	err := errors.Join(
		os.RemoveAll(outPath("logs")), os.RemoveAll(outPath("report.yaml")),
		os.MkdirAll(outPath("logs"), 0o755), os.MkdirAll(scratchPath(), 0o755),
		run("", "go", "build", "-o", outPath("echo-basic"), "sigs.k8s.io/gateway-api/conformance/echo-basic"),
		run("", "go", "build", "-C", repoPath(), "-o", outPath("postern"), "./cmd/postern"))
	if err != nil {
		return err
	}
	module, err := exec.CommandContext(context.Background(), "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output()
	if err != nil {
		return fmt.Errorf("find the Gateway API's module: %w", err)
	}
	return os.Setenv(crdVariable, filepath.Join(strings.TrimSpace(string(module)), "config", "crd", "standard"))
}

func runNode() error {
	// The order is that of scripts/tools.sh. Users often lack the last folder, with ip and haproxy.
	path := []string{repoPath(".tools", "bin"), os.Getenv("PATH"), "/usr/sbin"}
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		path = append([]string{assets}, path...)
	}
	node := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
	node.Env = append(os.Environ(), roleVariable+"=node", "PATH="+strings.Join(path, ":"))
	node.Stdout, node.Stderr = os.Stdout, os.Stderr
	node.SysProcAttr = &syscall.SysProcAttr{Cloneflags: isolated, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		node.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		node.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		node.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := node.Start(); err != nil {
		return fmt.Errorf("make namespaces, which takes root or a user namespace: %w", err)
	}
	if err := node.Wait(); err != nil {
		return fmt.Errorf("%w; the logs are in %s", err, outPath("logs"))
	}
	return nil
}

func becomeNode() error {
	// First of all, so that no later mount is seen outside.
	if err := mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE); err != nil {
		return err
	}
	return errors.Join(
		mount("proc", "/proc", "proc", 0),
		mount("tmpfs", scratchPath(), "tmpfs", 0),
		// The bridge's own address is fixed, as it would otherwise change when pods come and go.
		ip(`link set lo up
			link add %[1]s address 02:00:00:00:00:01 type bridge
			address add %[2]s/16 dev %[1]s
			link set %[1]s up
			route add %[3]s dev %[1]s`, bridge, nodeIP, serviceRange))
}

func repoPath(elem ...string) string {
	root, err := filepath.Abs(filepath.Join("..", ".."))
	if err != nil {
		panic(err)
	}
	return filepath.Join(root, filepath.Join(elem...))
}

// outPath names a file that outlasts the run.
func outPath(name string) string { return repoPath("bin", "conformance", name) }

// scratchPath names a file in the node's memory, which ends with it.
func scratchPath(elem ...string) string {
	return filepath.Join(outPath("scratch"), filepath.Join(elem...))
}
