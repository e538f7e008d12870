//go:build linux

package conformance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
)

// run runs a program to its end. The error holds its output.
func run(input, program string, args ...string) error {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// ip runs ip commands, one a line.
func ip(format string, args ...any) error {
	return run(fmt.Sprintf(format, args...)+"\n", "ip", "-batch", "-")
}

func mount(source, target, kind string, flags uintptr) error {
	if err := syscall.Mount(source, target, kind, flags, ""); err != nil {
		return fmt.Errorf("mount %s: %w", target, err)
	}
	return nil
}

// startLogged starts cmd, with its output appended to a file.
func startLogged(cmd *exec.Cmd, path string) error {
	log, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	return cmd.Start()
}

// logReader follows a log.
type logReader struct {
	path string

	mu     sync.Mutex
	offset int
}

// next returns the last lines of what was written since the call before.
func (r *logReader) next() string {
	const maxLines = 40
	r.mu.Lock()
	defer r.mu.Unlock()
	all, err := os.ReadFile(r.path)
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(all[r.offset:]), "\n")
	r.offset = len(all)
	return strings.Join(lines[max(0, len(lines)-maxLines):], "")
}
