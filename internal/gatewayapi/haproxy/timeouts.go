package haproxy

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// HAProxy cannot set a connect timeout for one request. So the pool has slots for each of
// these limits, and a route with a short timeout uses a slot that gives up in time.
var connectLimits = []time.Duration{
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second,
}

// usualConnectLimit is the four attempts of 5 s that global.cfg allows.
const usualConnectLimit = 20 * time.Second

// ConnectLimitFor returns the Backend.ConnectLimit for an Action.Timeout: the longest limit that does not exceed it, or else the
// shortest. It returns zero if the usual limit is short enough.
func ConnectLimitFor(timeout time.Duration) time.Duration {
	if timeout == 0 || timeout >= usualConnectLimit {
		return 0
	}
	for _, limit := range slices.Backward(connectLimits) {
		if limit <= timeout {
			return limit
		}
	}
	return connectLimits[0]
}

// poolDefaults names the section from which a slot takes its settings.
func (k slotKind) poolDefaults() string {
	switch {
	case k.TCP:
		return "raw"
	case k.connectLimit == 0:
		return "web-pool"
	}
	return "web-pool-" + milliseconds(k.connectLimit)
}

// poolSections returns those sections for HTTP. A limit is divided among the attempts, so that a server that does not respond is
// still skipped.
func poolSections() string {
	var text strings.Builder
	text.WriteString(strings.ReplaceAll(poolSection, "<name>", slotKind{}.poolDefaults()))
	for _, limit := range connectLimits {
		attempts := 4
		if limit < 2*time.Second {
			attempts = 2 // each must leave time for a round trip
		}
		attempt := limit / time.Duration(attempts)
		text.WriteString(strings.NewReplacer(
			"<name>", slotKind{connectLimit: limit}.poolDefaults(),
			"<retries>", strconv.Itoa(attempts-1),
			"<attempt>", milliseconds(attempt),
			"<last-attempt>", milliseconds(limit-attempt/2),
		).Replace(poolSection + connectLimitRules))
	}
	return text.String()
}
