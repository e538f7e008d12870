package testbed

import (
	"sync"
	"testing"
)

var (
	homesMu sync.Mutex
	homes   = map[testing.TB]string{}
)

// Home returns the folder that stands for the user's own, in every postern that a test runs. Control
// sockets go there, so its path is short, and one test's postern who sees no other test's gateways.
func Home(t testing.TB) string {
	t.Helper()
	homesMu.Lock()
	defer homesMu.Unlock()
	if homes[t] == "" {
		homes[t] = SocketDir(t)
	}
	return homes[t]
}

// HomeEnv returns the variables that lead a program to Home.
func HomeEnv(t testing.TB) []string {
	t.Helper()
	home := Home(t)
	return []string{"HOME=" + home, "XDG_CACHE_HOME=" + home + "/.cache", "XDG_CONFIG_HOME=" + home + "/.config"}
}
