package controllers

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestADrainAcceptsForAsLongAsStreamsKeepArriving(t *testing.T) {
	const s = time.Second
	for _, c := range []struct{ lull, arrivalsEnd, want time.Duration }{
		{lull: 5 * s, arrivalsEnd: -time.Hour, want: 5 * s},
		{lull: 5 * s, arrivalsEnd: 7 * s, want: 12 * s},
		{lull: 5 * s, arrivalsEnd: time.Hour, want: 15 * s},
		{lull: 0, arrivalsEnd: time.Hour, want: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			awaitLull(func() time.Time { return began.Add(min(time.Since(began), c.arrivalsEnd)) }, c.lull, began.Add(15*s))
			if got := time.Since(began); got != c.want {
				t.Errorf("with a lull of %s and arrivals for %s, it accepted for %s, want %s", c.lull, c.arrivalsEnd, got, c.want)
			}
		})
	}
}
