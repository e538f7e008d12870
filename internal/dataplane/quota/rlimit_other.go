//go:build !unix

package quota

import "math"

// ProcessDescriptorLimit returns a large number, as this system has no such limit.
func ProcessDescriptorLimit() int64 { return math.MaxInt32 }
