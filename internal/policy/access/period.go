package access

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var spaceAroundUnit = regexp.MustCompile(`\s*([a-z]+)\s*`)

// ParsePeriod reads a duration of at least a second, which may start with a number of days.
func ParsePeriod(text string) (time.Duration, error) {
	text = spaceAroundUnit.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), "$1")
	var days uint64
	var daysErr error
	if count, after, found := strings.Cut(text, "d"); found {
		days, daysErr = strconv.ParseUint(count, 10, 15)
		text = "0h" + after
	}
	period, err := time.ParseDuration(text)
	period += time.Duration(days) * day
	if daysErr != nil || err != nil || period < time.Second {
		return 0, errors.New("expected a time such as 90m, 2h or 7d")
	}
	return period, nil
}

// FormatPeriod writes a duration as a person would, and as ParsePeriod reads it: 2h instead of 2h0m0s.
func FormatPeriod(period time.Duration) string {
	var text strings.Builder
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if count := period / unit.length; count > 0 {
			text.WriteString(strconv.Itoa(int(count)) + unit.name)
		}
		period %= unit.length
	}
	if text.Len() == 0 {
		return "0s"
	}
	return text.String()
}
