// Package quota counts what users, rules and peers have open, and refuses what is past a limit.
// It must not import SSH, the access policy or Kubernetes.
package quota

import (
	"cmp"
	"runtime/debug"
	"time"
)

// Limits are explained at controllers.Limits, which converts to them.
type Limits struct {
	HandshakeTimeout                            time.Duration
	Unauthenticated, Logins, Streams, Listeners int
	Memory                                      int64
	ClientTimeout                               time.Duration
	Lookups, RuleStreams                        int
}

// DefaultLimits are sized for the memory limit of the manifests: see docs/limits.md.
var DefaultLimits = Limits{
	HandshakeTimeout: time.Minute, // long enough to confirm a host key and touch a security key
	Unauthenticated:  1024,        // a thousand linked peers may all log in at once after a restart
	Logins:           256,
	Streams:          12_000,
	Listeners:        4096,
	ClientTimeout:    time.Hour,
	Lookups:          32,
	RuleStreams:      12_000,
}

// OrDefaults replaces each zero field with its default.
func (l Limits) OrDefaults() Limits {
	d := DefaultLimits
	return Limits{
		HandshakeTimeout: cmp.Or(l.HandshakeTimeout, d.HandshakeTimeout),
		Unauthenticated:  cmp.Or(l.Unauthenticated, d.Unauthenticated),
		Logins:           cmp.Or(l.Logins, d.Logins),
		Streams:          cmp.Or(l.Streams, d.Streams),
		Listeners:        cmp.Or(l.Listeners, d.Listeners),
		Memory:           cmp.Or(l.Memory, debug.SetMemoryLimit(-1)/4*3),
		ClientTimeout:    cmp.Or(l.ClientTimeout, d.ClientTimeout),
		Lookups:          cmp.Or(l.Lookups, d.Lookups),
		RuleStreams:      cmp.Or(l.RuleStreams, d.RuleStreams),
	}
}
