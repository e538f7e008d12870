package controllers

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestADrainAcceptsForAsLongAsStreamsKeepArriving(t *testing.T) {
	const s = time.Second
	for _, c := range []struct{ idlePeriod, arrivalsEnd, want time.Duration }{
		{idlePeriod: 5 * s, arrivalsEnd: -time.Hour, want: 5 * s},
		{idlePeriod: 5 * s, arrivalsEnd: 7 * s, want: 12 * s},
		{idlePeriod: 5 * s, arrivalsEnd: time.Hour, want: 15 * s},
		{idlePeriod: 0, arrivalsEnd: time.Hour, want: 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			awaitIdle(func() time.Time { return began.Add(min(time.Since(began), c.arrivalsEnd)) }, c.idlePeriod, began.Add(15*s))
			if got := time.Since(began); got != c.want {
				t.Errorf("with a lull of %s and arrivals for %s, it accepted for %s, want %s", c.idlePeriod, c.arrivalsEnd, got, c.want)
			}
		})
	}
}
