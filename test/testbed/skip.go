package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Skip skips a test that this machine cannot run, and says so even without go test -v. With
// CI=true it fails the test instead.
func Skip(t testing.TB, format string, args ...any) {
	t.Helper()
	reason := fmt.Sprintf(format, args...)
	if os.Getenv("CI") == "true" {
		t.Fatalf("cannot skip with CI=true: %s", reason)
	}
	// go test hides all that a passing package prints, but it cannot hide the terminal.
	notices := os.Stderr
	if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
		defer terminal.Close()
		notices = terminal
	}
	fmt.Fprintf(notices, "SKIPPED %s: %s\n", t.Name(), reason)
	t.Skip(reason)
}

// skipIfShort keeps tests that need an outside program out of go test -short.
func skipIfShort(t testing.TB, program string) {
	t.Helper()
	if testing.Short() {
		t.Skipf("-short runs no outside program, and this test needs %s", program)
	}
}

// Program returns the path of a program. It skips the test if that is not installed, and with -short.
func Program(t testing.TB, name string) string {
	t.Helper()
	skipIfShort(t, name)
	// Servers live in sbin, which is rarely on a user's PATH.
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Skip(t, "%s is not installed", name)
	return ""
}
