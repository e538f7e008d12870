package stream

import (
	"fmt"
	"slices"
	"time"
)

// A Budget bounds the bytes that the streams of one user or one fast link hold for readers that have stalled.
type Budget struct {
	Owner string // "user" or "link", for the error
	Bytes int64
}

// A Backlog is the bytes that one stream holds for its reader.
type Backlog struct {
	Bytes int64
	Since time.Time         // when the reader last made progress
	Reset func(cause error) // must not block
}

// Enforce resets the streams that have stalled the longest, until total fits the Budget.
// total is the sum of the backlogs, plus any bytes that no reset can free.
func (b Budget) Enforce(total int64, backlogs []Backlog) {
	slices.SortFunc(backlogs, func(x, y Backlog) int { return x.Since.Compare(y.Since) })
	for i := 0; i < len(backlogs) && total > b.Bytes; i++ {
		backlogs[i].Reset(fmt.Errorf("its reader had stalled the longest when the %s's buffer was full (see --link-buffer)", b.Owner))
		total -= backlogs[i].Bytes
	}
}
