package access

import (
	"testing"
	"time"
)

func TestAPeriodIsReadAsPeopleTypeIt(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90m": 90 * time.Minute, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour, " 2 H ": 2 * time.Hour, "1h 30m": 90 * time.Minute,
		"": 0, "0": 0, "2": 0, "500ms": 0, "-1h": 0, "d": 0, "1.5d": 0, "1d-1h": 0, "99999d": 0, "1 2h": 0,
	} {
		got, err := ParsePeriod(text)
		if got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
		if again, _ := ParsePeriod(FormatPeriod(got)); again != got {
			t.Errorf("%s is written as %s", got, FormatPeriod(got))
		}
	}
}
