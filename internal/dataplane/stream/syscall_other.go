//go:build !unix

package stream

import (
	"errors"
	"net"
)

// These keep the client commands building where the gateway does not run.

func disconnected(*net.TCPConn) bool { return false }

func socketPair() (a, b *net.UnixConn, err error) { return nil, nil, errors.ErrUnsupported }
