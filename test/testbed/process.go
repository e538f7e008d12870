package testbed

import (
	"bytes"
	"cmp"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Process is a child that is killed, along with its own children, when the test ends.
type Process struct {
	Stdout, Stderr *Output

	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Command returns a command that is not tied to the test's context. That context ends before the clean-ups, which still run
// commands, and which stop each Process in order.
func Command(program string, args ...string) *exec.Cmd {
	return exec.Command(program, args...) //nolint:noctx // the clean-up that Start registers kills the process
}

// Start starts cmd and collects its output, which is shown if the test fails. A report from the
// race detector fails the test. If cmd has a Stdout, that is kept.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	p.Stdout, p.Stderr = &Output{process: p}, &Output{process: p}
	cmd.Stdout, cmd.Stderr = cmp.Or[io.Writer](cmd.Stdout, p.Stdout), p.Stderr
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes open
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// A session of its own has no terminal on which a client could ask for a password.
	cmd.SysProcAttr.Setsid = true
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
	}()
	t.Cleanup(func() {
		p.Kill()
		if p.Stderr.Contains("WARNING: DATA RACE") {
			t.Errorf("%s has a data race:\n%s", p.name(), p.Stderr)
		} else if t.Failed() {
			t.Logf("%s\nstdout:\n%s\nstderr:\n%s", cmd, p.Stdout.tail(), p.Stderr.tail())
		}
	})
	return p
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := Start(t, cmd)
	p.Wait()
	return p
}

// MustRun runs cmd, fails the test unless it succeeds, and returns its standard output.
func MustRun(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	p := Start(t, cmd)
	if code := p.Wait(); code != 0 {
		t.Fatalf("%s exited with %d", p.name(), code)
	}
	return p.Stdout.String()
}

// Wait waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("%s still runs after %s", p.name(), Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool { return !isClosed(p.exited) }

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal to the process alone.
func (p *Process) Signal(signal os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("sending %s to %s: %v", signal, p.name(), err)
	}
}

// Kill ends the process and its children at once.
func (p *Process) Kill() {
	if p.Running() {
		_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // fails only if it has just ended
	}
	p.Stdout.Unblock()
	p.Stderr.Unblock()
	<-p.exited
}

func (p *Process) name() string { return filepath.Base(p.cmd.Path) }

// Output is what a process has written so far to one of its streams.
type Output struct {
	process *Process

	mu        sync.Mutex
	text      bytes.Buffer
	unblocked chan struct{} // nil unless blocked
}

// Block stops reading the stream, so that its pipe fills and the process's writes block.
func (o *Output) Block() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unblocked == nil {
		o.unblocked = make(chan struct{})
	}
}

// Unblock reads the stream again.
func (o *Output) Unblock() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unblocked != nil {
		close(o.unblocked)
		o.unblocked = nil
	}
}

func (o *Output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if unblocked := o.unblocked; unblocked != nil {
		o.mu.Unlock()
		<-unblocked
		o.mu.Lock()
	}
	return o.text.Write(data)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Lines returns the finished lines that contain every one of parts.
func (o *Output) Lines(parts ...string) []string {
	var lines []string
	for line := range strings.Lines(o.String()) {
		matches := strings.HasSuffix(line, "\n")
		for _, part := range parts {
			matches = matches && strings.Contains(line, part)
		}
		if matches {
			lines = append(lines, strings.TrimRight(line, "\r\n"))
		}
	}
	return lines
}

// Contains reports whether one line contains every one of parts.
func (o *Output) Contains(parts ...string) bool { return len(o.Lines(parts...)) > 0 }

// WaitFor returns the first line that contains every one of parts, once there is one.
func (o *Output) WaitFor(parts ...string) string {
	p := o.process
	p.t.Helper()
	Eventually(p.t, p.name()+" prints "+strings.Join(parts, " ... "), func() bool {
		return !p.Running() || o.Contains(parts...)
	})
	lines := o.Lines(parts...)
	if len(lines) == 0 {
		p.t.Fatalf("%s exited with %d and never printed %q", p.name(), p.Wait(), parts)
	}
	return lines[0]
}

func (o *Output) tail() string {
	const shown = 60
	lines := strings.SplitAfter(o.String(), "\n")
	return strings.Join(lines[max(0, len(lines)-shown):], "")
}
