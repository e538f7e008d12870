//go:build !linux

package testbed

import (
	"errors"
	"os"
)

func unshareNetns() error { return errors.ErrUnsupported }

func setNetns(*os.File) error { return errors.ErrUnsupported }
