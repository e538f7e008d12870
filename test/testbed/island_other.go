//go:build !linux

package testbed

import "errors"

func leaveNetwork() error { return errors.ErrUnsupported }
