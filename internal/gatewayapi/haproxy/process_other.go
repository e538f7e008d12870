//go:build !unix

package haproxy

import (
	"errors"
	"os"
	"syscall"
)

// These keep the client commands building where HAProxy does not run.

func signalReload(*os.Process) error { return errors.ErrUnsupported }
func signalDrain(*os.Process) error  { return errors.ErrUnsupported }
func killGroup(master *os.Process)   { _ = master.Kill() }
func ownGroup() *syscall.SysProcAttr { return nil }
func descriptorRoom() int            { return 0 }
