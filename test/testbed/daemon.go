package testbed

import (
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// daemon is a server that, unlike a Process, may outlive the test that started it. It cannot
// outlive the test binary.
type daemon struct {
	logPath  string
	process  *os.Process
	lifeline io.Closer
	exited   chan struct{}
}

// killOnEOF runs its arguments, and kills its process group when standard input ends. The kernel
// closes that pipe however the test binary dies, on any Unix.
const killOnEOF = `exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@"`

// startDaemon runs a program, appending its output to a file in dir.
func startDaemon(t testing.TB, dir, program string, args ...string) *daemon {
	t.Helper()
	d := &daemon{logPath: filepath.Join(dir, filepath.Base(program)+".log"), exited: make(chan struct{})}
	log, err := os.OpenFile(d.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()

	cmd := Command("sh", append([]string{"-c", killOnEOF, "sh", program}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	d.lifeline, err = cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	d.process = cmd.Process
	go func() {
		defer close(d.exited)
		_ = cmd.Wait() // it ends by being killed
	}()
	return d
}

// kill ends the daemon as a crash would, and waits for it. A nil daemon was never started.
func (d *daemon) kill() {
	if d != nil {
		d.lifeline.Close()
		<-d.exited
	}
}

func (d *daemon) assertRunning(t testing.TB) {
	t.Helper()
	if isClosed(d.exited) {
		t.Fatalf("a server has exited; %s says:\n%s", filepath.Base(d.logPath), ReadFile(t, d.logPath))
	}
}
