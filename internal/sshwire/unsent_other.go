//go:build !linux && !darwin

package sshwire

import "net"

func limitUnsent(net.Conn) {}
