//go:build !linux

package stream

// LimitUnsent has an effect only on Linux.
func (TCP) LimitUnsent(int) {}

// Sending returns zeros, except on Linux.
func (TCP) Sending() Sending { return Sending{} }
