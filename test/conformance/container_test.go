//go:build linux

package conformance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	// imageDir holds a container's programs.
	imageDir = "/image"
	// imageUser is the user of the Dockerfile.
	imageUser = 65532
)

// container is an isolated process with an address on the bridge. It sees a read-only root with the
// machine's libraries, and its mounts. The exported fields are sent to the new process.
type container struct {
	Root, IP  string
	Args, Env []string
	// Mounts maps paths inside to files and folders of the node.
	Mounts map[string]string

	link, log string
}

// start runs the container until ctx ends. The caller waits for it.
func (c *container) start(ctx context.Context) (*exec.Cmd, error) {
	cmd := exec.CommandContext(ctx, "/proc/self/exe")
	cmd.Env = append(os.Environ(), roleVariable+"=container")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: isolated}
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := startLogged(cmd, c.log); err != nil {
		return nil, err
	}
	// The process waits for its description, so it does not go on before it has its link.
	err = ip("link add %[1]s type veth peer name eth0 netns %[2]d\nlink set %[1]s master %[3]s up", c.link, cmd.Process.Pid, bridge)
	if err == nil {
		err = json.NewEncoder(input).Encode(c)
	}
	input.Close()
	if err != nil {
		return nil, errors.Join(err, cmd.Wait())
	}
	return cmd, nil
}

// becomeContainer is the other half of start. It returns only if it fails.
func becomeContainer() error {
	var c container
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		return fmt.Errorf("read the container's description: %w", err)
	}
	err := ip("link set lo up\naddress add %s/16 dev eth0\nlink set eth0 up\nroute add default via %s", c.IP, nodeIP)
	if err != nil {
		return err
	}
	if err := c.enterRoot(); err != nil {
		return err
	}
	// A user namespace has no second user to become, and its root has no rights on the machine.
	if syscall.Setgroups(nil) == nil {
		if err := errors.Join(syscall.Setgid(imageUser), syscall.Setuid(imageUser)); err != nil {
			return fmt.Errorf("become user %d: %w", imageUser, err)
		}
	}
	return syscall.Exec(filepath.Join(imageDir, c.Args[0]), c.Args, c.Env)
}

func (c *container) enterRoot() error {
	if err := errors.Join(os.MkdirAll(c.Root, 0o755), mount("tmpfs", c.Root, "tmpfs", 0)); err != nil {
		return err
	}
	for _, dir := range []string{"/usr", "/lib", "/lib64", "/dev"} {
		if _, err := os.Stat(dir); err == nil {
			c.Mounts[dir] = dir
		}
	}
	for _, inside := range slices.Sorted(maps.Keys(c.Mounts)) {
		if err := bind(c.Mounts[inside], filepath.Join(c.Root, inside)); err != nil {
			return err
		}
	}
	proc := filepath.Join(c.Root, "proc")
	return errors.Join(
		os.Mkdir(proc, 0o755),
		mount("proc", proc, "proc", 0),
		mount("", c.Root, "", syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY),
		syscall.Chroot(c.Root),
		os.Chdir("/"))
}

// bind shows the file or folder source at target, which it creates.
func bind(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = errors.Join(os.MkdirAll(filepath.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return err
	}
	return mount(source, target, "", syscall.MS_BIND|syscall.MS_REC)
}
