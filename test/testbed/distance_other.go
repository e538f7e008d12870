//go:build !linux

package testbed

import (
	"errors"
	"net"
	"time"
)

type delayLine struct{}

func startDelayLine(string, time.Duration, float64) (*delayLine, error) {
	return nil, errors.ErrUnsupported
}

func (*delayLine) stop() error { return nil }

func (*delayLine) counts() PacketCounts { return PacketCounts{} }

func congestionOf(*net.TCPConn) (Congestion, error) { return "", errors.ErrUnsupported }
